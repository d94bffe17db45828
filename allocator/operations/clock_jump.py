"""Brings back the times that were set while the zone's clock was ahead, once it is right again."""

from msgspec.structs import replace

from allocator.recorder import Recorder


def pull_times_back(recorder: Recorder) -> None:
    zone, settings, now = recorder.zone, recorder.zone.settings, recorder.zone.now
    notice_ends, avoided_until = now + settings.notice_seconds, now + settings.avoid_seconds
    for machine_id in sorted(zone.remnants.by_machine):
        for remnant in zone.remnants.on(machine_id):
            if remnant.stop_at > notice_ends:
                recorder.note(replace(remnant, stop_at=notice_ends))  # and so orders it again
    for machine_id, status in sorted(zone.statuses.items()):
        if (status.avoided_until or 0) > avoided_until:
            recorder.report(machine_id, avoided_until=avoided_until)
    for waiter in list(zone.waitlist.in_order):
        if (waiter.until or 0) > (until := notice_ends + settings.stop_timeout_seconds):
            recorder.hold(waiter, waiter.holds, until)
        if waiter.stranded and (waiter.stranded.retry_at or 0) > avoided_until:
            recorder.note(replace(waiter.stranded, retry_at=avoided_until))
        patience, is_restarted = settings.failover_wait_seconds, waiter.since == now
        if is_restarted and waiter.stranded and patience is not None:
            deadline = waiter.stranded.deadline
            if deadline is not None and deadline > now + patience:
                recorder.note(replace(waiter.stranded, deadline=now + patience))
