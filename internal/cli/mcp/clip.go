package mcp

import (
	"fmt"
	"strings"
)

// keptBytes is how much of each end of a long output is shown.
const keptBytes = 12 << 10

// clip keeps the start and the end of what is written to it.
type clip struct {
	head, tail []byte
	total      int64
}

func (c *clip) Write(p []byte) (int, error) {
	c.total += int64(len(p))
	first := min(len(p), keptBytes-len(c.head))
	c.head = append(c.head, p[:first]...)
	c.tail = append(c.tail, p[max(first, len(p)-keptBytes):]...)
	c.tail = c.tail[max(0, len(c.tail)-keptBytes):]
	return len(p), nil
}

// String says how much was left out, and replaces what is not UTF-8.
func (c *clip) String() string {
	note := ""
	if cut := c.total - int64(len(c.head)+len(c.tail)); cut > 0 {
		note = fmt.Sprintf("\n[%d of %d bytes cut here. To see them, send the output to a file and use read_file.]\n", cut, c.total)
	}
	return strings.ToValidUTF8(string(c.head)+note+string(c.tail), "\uFFFD")
}
