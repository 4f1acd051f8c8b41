//go:build linux

package gvisor

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandpit/sandpit/internal/runtime/runtimetest"
	"github.com/sandpit/sandpit/internal/testkit"
)

func TestAnUpgradeStartsOnAFullDisk(t *testing.T) {
	disk, spec := testkit.SmallDisk(t, 192), runtimetest.ProbeSpec(t, writeDisk, nil)
	filler := testkit.Must(os.Create(filepath.Join(disk, "filler")))(t)
	defer filler.Close()
	for block, err := make([]byte, 1<<20), error(nil); err == nil; {
		_, err = filler.Write(block)
	}
	rt := persistent(t, filepath.Join(disk, "runtime"), testkit.Programs(t))
	testkit.Check(t, rt.Cleanup(nil, nil))
	for _, room := range []int64{0, 1, 8, 24} { // to run out at each file
		testkit.Check(t, filler.Truncate((192-room)<<20))
		_, err := persistent(t, rt.dir, testkit.Programs(t)).Start(t.Context(), spec)
		testkit.Contains(t, fmt.Sprint(err), "no space left", "Free")
	}
	testkit.Check(t, filler.Truncate(0))
	runtimetest.Start(t, rt, spec).State()
}
