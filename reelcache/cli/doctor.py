"""The ``doctor`` command."""

import dataclasses

from typer import Exit

from reelcache.cli.options import Device, Json
from reelcache.cli.printing import print_json, print_table
from reelcache.cli.progress import shown_progress


def doctor(device: Device = "auto", as_json: Json = False) -> None:
    """Check the installation and the device, and time them. Paste the output into a bug report."""
    from reelcache.workflows.doctor.diagnosis import diagnose

    with shown_progress() as progress:
        found = diagnose(device, progress=progress)
    if as_json:
        print_json(dataclasses.asdict(found))
    else:
        print("\n".join(f"{name} {version}" for name, version in found.versions.items()), end="\n\n")
        rows = [(check.name, "ok" if check.ok else "FAILED", check.detail) for check in found.checks]
        print_table(["check", "result", "detail"], rows)
        if found.cores_to_keep_busy:
            print(f"\nCores that would keep this device busy on such video: {found.cores_to_keep_busy}.", end=" ")
            print(f"This job has {found.cores}.")
    if not all(check.ok for check in found.checks):
        raise Exit(1)
