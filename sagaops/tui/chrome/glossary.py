"""The one word for each condition, as `?` explains it."""

from typing import Final

CONDITIONS: Final = {
    "failed": "A row whose attempts are used up. It runs again only when you resume it",
    "in_doubt": "A command that may or may not have happened. Find out, and resolve it",
    "suspended": "An instance with a row that has failed or is in doubt",
    "stranded": "An instance that needs a state or a compensation that a deploy has removed",
    "retrying": "It has failed, and will be tried again by itself",
    "stalled": "An event that came before its state, or an instance that holds one",
    "late": "An event that came after its state was left, and never ran",
    "conflict": "A second copy of an event, with another payload. The first counts",
    "unrouted": "An event that nobody handles",
    "refused": "A command that said no, by a business rule",
    "unwound": "A command that raised an error, so its process undid its work. It cannot be resumed, only acknowledged",
    "to_check": "Any other row that may have left an effect behind, and waits for you to acknowledge it",
    "down": "A service whose calls fail. Its work waits, and goes on by itself once a probe succeeds",
    "paused": "A saga or a service whose work an operator holds back",
    "rolling_back": "An instance whose compensations are running",
    "rolled_back": "An instance that has ended as compensated or cancelled",
    "finished": "An instance that has reached an end state of its own",
}
