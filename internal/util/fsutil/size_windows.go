package fsutil

import (
	"io/fs"

	"golang.org/x/sys/windows"
)

func spaceOf(info fs.FileInfo, _ map[uint64]bool) int64 { return info.Size() }

// Available returns how many more bytes this user can store in dir's file system.
func Available(dir string) (int64, error) {
	name, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return 0, err
	}
	var available uint64
	err = windows.GetDiskFreeSpaceEx(name, &available, nil, nil)
	return int64(available), err
}
