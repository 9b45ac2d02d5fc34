"""Times cross to and from PostgreSQL as microseconds, which costs no datetime objects."""


def stamp(micros: str) -> str:
    """SQL for the timestamptz of a bigint expression."""
    return f"('epoch'::timestamptz + {micros} * interval '1 microsecond')"


def micros(moment: str) -> str:
    """SQL for the bigint of a timestamptz expression."""
    return f"(extract(epoch FROM {moment}) * 1000000)::bigint"
