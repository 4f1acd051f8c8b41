package connlimit

import "math"

func maxOpenFiles() uint64 { return math.MaxUint64 }
