"""The command `graph`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sagaops.cli import completion
from sagaops.cli.exits import UsageError
from sagaops.cli.selection import SagaAsOption, one_saga
from sagaops.cli.session import Session

if TYPE_CHECKING:
    from sagaops.diagrams import Diagram

_BY_SUFFIX = {".mmd": "mermaid", ".dot": "dot", ".gv": "dot", ".svg": "svg", ".png": "png", ".txt": "text"}


def graph_command(
    session: Session,
    saga: Annotated[
        str | None,
        Argument(metavar="[SAGA]", help="Without it, the whole system is drawn.", autocompletion=completion.sagas),
    ] = None,
    counts: Annotated[bool, Option("--counts", help="Put the live numbers on states and edges.")] = False,
    instance: Annotated[str | None, Option(metavar="ID", help="Draw this instance's path.")] = None,
    format: Annotated[
        str | None,
        Option(
            "--format",
            metavar="FORMAT",
            help="mermaid, dot, svg, png or text.",
            show_default="mermaid",
            autocompletion=lambda: sorted(set(_BY_SUFFIX.values())),
        ),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write to a file, in the format of its suffix.")
    ] = None,
    named: SagaAsOption = None,
) -> None:
    """Draw a saga, or the whole system.

    Examples:
      sagaops graph OrderSaga > chain.mmd
      sagaops graph OrderSaga --counts --format text
      sagaops graph --instance ORDER-42 --output order.svg
    """
    from sagaops import diagrams

    suffix = output.suffix.lower() if output else ""
    if suffix and suffix not in _BY_SUFFIX and not session.shared.format:
        raise UsageError(f"No format has the suffix {suffix}. Give --format, or use one of {', '.join(_BY_SUFFIX)}.")
    default = _BY_SUFFIX.get(suffix, "mermaid")
    format, out = session.format_among(dict.fromkeys((default, *diagrams.FORMATS))), session.stdout
    if counts and instance is not None:
        raise UsageError("Give --counts or --instance, not both.")
    if format == "png" and out.is_terminal and not output:
        raise UsageError("A PNG cannot be shown in a terminal. Give --output FILE, or try --format text.")
    diagram = _diagram(session, one_saga(saga, named), counts, instance)
    if output:
        output.write_bytes(diagrams.render(diagram, format))
        session.stderr.line(f"Wrote {output}")
    elif format == "text" and out.width:
        out.console.print(diagrams.draw(diagram, out.width))
    else:
        out.write_bytes(diagrams.render(diagram, format))


def _diagram(session: Session, saga: str | None, counts: bool, correlation_id: str | None) -> "Diagram":
    from sagaops import diagrams

    if correlation_id is not None:
        return diagrams.instance_diagram(session.operator, session.operator.find(correlation_id, saga))
    if counts:
        return diagrams.counted_diagram(session.operator, saga)
    from_code = session.shared.app or (session.app_name and not session.db)
    return diagrams.diagram_of(session.load_app().catalog.outlines if from_code else session.operator.outlines(), saga)
