"""Drift tests cannot skip, and a failure says which of our files depends on it and what users would suffer."""

import pytest

from tests.support.evidence import ROOT


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    marker = item.get_closest_marker("drift")
    if marker and report.skipped:
        report.outcome, report.longrepr = "failed", f"a drift test may not skip: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    if marker and report.failed:
        crash = getattr(report.longrepr, "reprcrash", None)
        changed = " ".join((crash.message if crash else str(report.longrepr)).split())
        if len(changed) > 700:  # A server's log, say, whose cause comes last.
            changed = f"{changed[:300]} ... {changed[-400:]}"
        report.drift = (
            f"DRIFT {item.name}\n"
            f"  what changed:  {changed}\n"
            f"  depends on it: {marker.kwargs['ours']}\n"
            f"  users suffer:  {marker.kwargs['harm']}"
        )
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"a drift module may not skip: {report.longrepr}"
    if report.failed:
        adapter = collector.path.stem.removeprefix("test_")
        report.drift = (
            f"DRIFT {collector.path.name} cannot be imported\n"
            f"  what changed:  {str(report.longrepr).strip().splitlines()[-1]}\n"
            f"  depends on it: extras/csoai_extras/{adapter}/\n"
            f"  users suffer:  the [{adapter}] adapter may not load at all"
        )
    return report


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.with_name(item.path.stem.replace("test_", "breaks_") + ".toml").is_file():
            marker = item.get_closest_marker("drift")
            if not (marker and marker.kwargs.get("harm") and (ROOT / marker.kwargs.get("ours", "?")).exists()):
                raise pytest.UsageError(f"{item.nodeid} needs @pytest.mark.drift(ours=<one of our files>, harm=...)")


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.stats.get("failed", []) + terminalreporter.stats.get("error", []):
        if hasattr(report, "drift"):
            terminalreporter.line(report.drift)
