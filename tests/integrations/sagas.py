"""Sagas for the tests of the integrations."""

from sagaops import RetryPolicy, Saga, start_with


def one_step(name, step, retry_policy=None):
    """A saga that starts on its own name in lower case, and ends after `step(saga)`."""

    @start_with(name.lower(), retry_policy=retry_policy or RetryPolicy(max_attempts=1))
    def run(self, payload):
        step(self)

    return type(name, (Saga,), {"correlate_by": "id", "finish_with": "done", "run": run})


def break_on_bad(saga):
    if saga.correlation_id.startswith("bad"):
        raise ValueError("it broke")
