// Package ballast keeps the garbage collector out of a program's start.
//
// sandpit's dependencies allocate 10 MB as they are initialised, and collecting meanwhile took a fifth of a short
// command. A block that is never touched takes no memory, but puts the next collection off until after that.
//
// This package must import nothing, so that Go initialises it first. With runtime/debug, its turn would come halfway.
package ballast

var block []byte //nolint:unused // it only has to be reachable

func init() { block = make([]byte, 24<<20) }

// Drop lets the next collection free the block. main calls it.
func Drop() { block = nil }
