package mcp

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestClipKeepsBothEndsHoweverItIsWritten(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range []int{0, 1, keptBytes, 2 * keptBytes, 2*keptBytes + 1, 10 * keptBytes} {
		text := make([]byte, size)
		for i := range text {
			text[i] = byte('a' + random.IntN(26))
		}
		for _, step := range []int{1, 1000, keptBytes + 1, size + 1} {
			var c clip
			for part := range slices.Chunk(text, step) {
				_, _ = c.Write(part)
			}
			got := c.String()
			ok := got == string(text)
			if cut := size - 2*keptBytes; cut > 0 {
				ok = strings.HasPrefix(got, fmt.Sprintf("%s\n[%d of %d bytes cut", text[:keptBytes], cut, size)) && strings.HasSuffix(got, "]\n"+string(text[size-keptBytes:]))
			}
			if !ok {
				t.Errorf("%d bytes, %d at a time, gave %d that are wrong", size, step, len(got))
			}
		}
	}
}
