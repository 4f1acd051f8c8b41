package artifact

import "io/fs"

// ChangeTime is in nanoseconds. A stat on Windows has nothing better than the time of modification.
func ChangeTime(info fs.FileInfo) int64 { return info.ModTime().UnixNano() }
