"""Parse timestamps and durations, and choose the timestamp that counts as "now"."""

import math
import re
import time
from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import Any, cast

import numpy as np

from graphrec.common.arrays import Floats
from graphrec.errors import InputError, Message

# A number above a threshold is in nanoseconds, microseconds or milliseconds: 10**11 seconds is past the year 5000.
EPOCH_UNITS = ((10**17, 10**9), (10**14, 10**6), (10**11, 10**3))  # (threshold, divisor)
HOUR = 3600
DAY = 24 * HOUR
CLOCK_TOLERANCE = DAY  # local times that are read as UTC run up to 14 hours ahead
MAX_GAP = 180 * DAY  # a shop may close for a season
MIN_YEAR, MAX_YEAR = 1900, 2119  # a time outside this range is a placeholder or was parsed with the wrong format
MIN_TIME = int(datetime(MIN_YEAR, 1, 1, tzinfo=UTC).timestamp())
MAX_TIME = int(datetime(MAX_YEAR + 1, 1, 1, tzinfo=UTC).timestamp()) - 1
# Time zone abbreviations by UTC offset in hours. CST and IST are omitted: each denotes several populous zones.
_ZONES_BY_OFFSET = {
    **{-10: "HST", -9: "AKST", -8: "PST AKDT", -7: "MST PDT", -6: "MDT", -5: "EST CDT", -4: "EDT", -3.5: "NST"},
    **{-3: "ADT ART BRT", -2.5: "NDT", 0: "UTC GMT WET", 1: "BST CET WAT WEST", 2: "CAT CEST EET SAST"},
    **{3: "EAT EEST IDT MSK", 5: "PKT", 7: "WIB", 8: "AWST HKT SGT", 9: "JST KST", 9.5: "ACST", 10: "AEST"},
    **{10.5: "ACDT", 11: "AEDT", 12: "NZST", 13: "NZDT"},
}
ZONE_OFFSETS = {name: round(hours * HOUR) for hours, names in _ZONES_BY_OFFSET.items() for name in names.split()}
_MAX_OUTLIERS = 50  # or 1% of all timestamps if that is more, but never over a quarter
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": HOUR, "d": DAY, "w": 7 * DAY}
_COMPACT_DATE = r"(19|20)\d{6}"


def parse_timestamp(value: Any) -> int:
    """Return integer seconds since 1970 for a number, datetime, date or ISO string. A time without a zone is UTC."""
    if not MIN_TIME <= (seconds := _convert_to_seconds(value)) <= MAX_TIME:
        raise InputError(f"{value!r} is not a time in the years {MIN_YEAR} to {MAX_YEAR}. Check its year or its unit.")
    return seconds


def _convert_to_seconds(value: Any) -> int:
    parsed = _parse_text(value.strip()) if isinstance(value, str) else value
    if isinstance(parsed, np.datetime64):
        parsed = parsed.astype("datetime64[s]").item()
    if isinstance(parsed, date) and parsed == parsed:  # pandas' NaT is a date that differs from itself
        if not isinstance(parsed, datetime):
            parsed = datetime(parsed.year, parsed.month, parsed.day)
        return math.floor(parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp())
    if isinstance(parsed, Real) and not isinstance(parsed, bool) and abs(float(parsed)) < 2**63:
        integer = math.floor(cast(float, parsed))
        return integer // next((divisor for threshold, divisor in EPOCH_UNITS if integer > threshold), 1)
    raise InputError(f"{value!r} is not a time. Pass seconds since 1970, a datetime, or text such as '2024-05-17'.")


def _parse_text(text: str) -> float | datetime | None:
    if re.fullmatch(r"-?\d{1,19}(\.\d+)?", text) and not re.fullmatch(_COMPACT_DATE, text):
        return int(text.partition(".")[0])
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


def normalize_timestamps(times: Floats) -> Floats:
    """Convert `times` in any of `EPOCH_UNITS` to seconds, preserving NaN."""
    if not (times > EPOCH_UNITS[-1][0]).any():
        return times
    conditions = [times > threshold for threshold, _ in EPOCH_UNITS]
    seconds: Floats = np.floor(times / np.select(conditions, [divisor for _, divisor in EPOCH_UNITS], 1))
    return seconds


def find_latest_inlier(times: Floats) -> float:
    """Return the latest of `times` that is not an outlier, or the current time if there is none.

    An outlier is over `CLOCK_TOLERANCE` in the future, or is one of a few timestamps after a gap that is longer than
    `MAX_GAP` and over twice as long as any gap in the bulk of the data.
    """
    now = time.time()
    sorted_times = np.sort(times[times <= now + CLOCK_TOLERANCE])
    if not len(sorted_times):
        return float(math.floor(now))
    outlier_limit = min(max(_MAX_OUTLIERS, len(sorted_times) // 100), len(sorted_times) // 4)
    bulk_end = len(sorted_times) - 1 - outlier_limit
    bulk = sorted_times[outlier_limit : bulk_end + 1]  # the oldest may be outliers too
    bulk_gap = float(np.diff(bulk).max(initial=0))
    long_gaps = np.flatnonzero(np.diff(sorted_times[bulk_end:]) > max(MAX_GAP, 2 * bulk_gap))
    return float(sorted_times[bulk_end + long_gaps[0]] if len(long_gaps) else sorted_times[-1])


def parse_duration(duration: str | timedelta, option: Message) -> int:
    """Return `duration`, the value of `option`, in seconds. A number without a unit is ambiguous and is rejected."""
    if isinstance(duration, timedelta) and duration > timedelta(0):
        return math.ceil(duration.total_seconds())
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", str(duration).strip().lower())
    if match and float(match[1]) > 0:
        return max(1, round(float(match[1]) * _SECONDS_PER_UNIT[match[2]]))
    raise InputError(t"{option} must be a duration such as '90d', '26h' or '2w'; got {duration!r}.")
