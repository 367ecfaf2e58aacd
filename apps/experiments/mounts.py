"""Detection of network file systems, on which SQLite's write-ahead log is unsafe."""

from dataclasses import dataclass
from pathlib import Path

import psutil

NETWORK_FILE_SYSTEMS = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "afs", "webdav"),
    *("lustre", "gpfs", "beegfs", "ceph", "panfs", "wekafs"),
    *("fuse.ceph-fuse", "fuse.glusterfs", "fuse.sshfs"),
}
LOCAL_LOCK_OPTIONS = {
    *("nolock", "nolocks", "nobrl"),
    *("locallocks", "local_lock=all", "local_lock=posix", "localflock"),
}
"""Mount options under which one machine does not see another's locks."""


@dataclass(frozen=True)
class NetworkMount:
    file_system: str
    shares_locks: bool


def find_network_mount(path: Path) -> NetworkMount | None:
    """Return the mount that holds the resolved `path`, if it is a network file system."""
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    # Of mounts on one mount point, such as autofs and NFS, the last is the visible one.
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    if mount is None or mount.fstype not in NETWORK_FILE_SYSTEMS:
        return None
    has_local_locks = mount.fstype == "fuse.sshfs" or not LOCAL_LOCK_OPTIONS.isdisjoint(mount.opts.split(","))
    return NetworkMount(mount.fstype, shares_locks=not has_local_locks)
