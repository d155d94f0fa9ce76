"""The profile's `guard.black_box` section."""

from pydantic import Field

from ood_monitor.profile.section import Section


class BlackBoxSettings(Section):
    """The seconds recorded `before` and `after` each alarm, and the recordings' disk quota.

    The oldest files are deleted to stay within `megabytes`; 0 disables recording.
    """

    before: float = Field(default=30.0, ge=0, le=300)
    after: float = Field(default=5.0, ge=0, le=60)
    megabytes: float = Field(default=200.0, ge=0)
    folder: str | None = None
