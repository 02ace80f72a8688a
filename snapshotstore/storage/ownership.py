"""Which process is writing a journal."""

from snapshotstore.storage.locks import LockedFile

OwnedFile = LockedFile
