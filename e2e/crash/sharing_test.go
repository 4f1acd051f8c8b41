//go:build linux

package crash

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestAServerSharesMemoryUnlessToldNotTo(t *testing.T) {
	s := newSite(t)
	s.start()
	vm := s.launch(s.createImage("probe"))
	for _, flags := range [][]string{nil, {"--no-shared-memory"}, nil} {
		vm.check()
		vm.write(40) // enough for it to share its next snapshot, if it may
		vm.ask(suspended)
		vm.check()
		s.crash()
		s.start(flags...)
		vm.ask(running)
		vm.check()
		var shares bool
		for pid := range s.processes() {
			mappings, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)) // it may have ended
			shares = shares || strings.Contains(string(mappings), "/layer-")
		}
		if shares != (flags == nil) {
			t.Errorf("with the flags %q, whether it maps a layer is %t", flags, shares)
		}
	}
}
