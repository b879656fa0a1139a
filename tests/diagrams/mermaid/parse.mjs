// Reads a JSON list of diagrams on stdin, and writes what Mermaid's own parser finds in each.
import { readFileSync } from "node:fs";
import { JSDOM } from "jsdom";

globalThis.window = new JSDOM().window;
globalThis.document = window.document;
const { default: mermaid } = await import("mermaid");

// The parser holds an entity code such as #35; as a placeholder until it draws.
const lines = (label) =>
  label
    .split(/<br\s*\/?>/)
    .filter(Boolean)
    .map((line) => line.replace(/ﬂ°°(\d+)¶ß/g, (_, code) => String.fromCodePoint(code)));

const results = [];
for (const source of JSON.parse(readFileSync(0, "utf8"))) {
  await mermaid.parse(source);
  const { db } = await mermaid.mermaidAPI.getDiagramFromText(source);
  const nodes = db.getVertices();
  results.push({
    nodes: [...nodes.values()].map((node) => lines(node.text)),
    edges: db.getEdges().map(({ start, end, text }) => [start, end].map((id) => lines(nodes.get(id).text)[0]).concat([lines(text)])),
    groups: db.getSubGraphs().map((group) => lines(group.title)[0]),
  });
}
console.log(JSON.stringify(results));
