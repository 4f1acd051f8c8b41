package logs

import (
	"bufio"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
)

// freezeScript mounts a new file system, freezes it at its first line of input, and thaws it
// at the second, or after 20 seconds. It is another process so that it works when the test's has stopped.
const freezeScript = `
	truncate -s 32M disk && mkfs.ext4 -q disk && mkdir mounted && mount -o loop disk mounted || exit
	echo mounted
	if read -r && fsfreeze -f mounted; then
		echo frozen
		read -r -t 20; late=$?
		fsfreeze -u mounted
		if [ $late = 0 ]; then echo thawed; else echo late; fi
	fi
	read -r; umount -l mounted`

func TestAFrozenDiskStopsOnlyTheStoring(t *testing.T) {
	t.Parallel()
	script := exec.Command("bash", "-c", freezeScript)
	script.Dir = t.TempDir()
	input, output := testkit.Must(script.StdinPipe())(t), bufio.NewScanner(testkit.Must(script.StdoutPipe())(t))
	testkit.Check(t, script.Start())
	t.Cleanup(func() { _, _ = input.Close(), script.Wait() })
	if !output.Scan() {
		testkit.Skip(t, "freezing a disk needs root, a loop device and mkfs.ext4")
	}
	step := func(want string) {
		t.Helper()
		fmt.Fprintln(input)
		output.Scan()
		if output.Text() != want {
			t.Fatalf("the disk was %q, want %q", output.Text(), want)
		}
	}
	store := open(t, filepath.Join(script.Dir, "mounted", "logs.db"))
	write(t, store, Line{Source: "a", Time: time.Now(), Text: "before"})

	step("frozen")
	writer, texts := store.NewWriter(func(error) {}), numbered(5000)
	promptly(t, "Write", func() { writeTexts(writer, "vm", texts) })
	reader := NewReader(store, Query{Source: "a"})
	if got := drain(t, reader); !slices.Equal(got, []string{"before"}) {
		t.Errorf("meanwhile a reader got %q", got)
	}
	runtime.GC() // which waits for a goroutine that is stuck on a mapped page
	step("thawed")

	awaitStored(t, writer)
	writer.Close()
	if got := drain(t, reader); !slices.Equal(got, texts) {
		t.Errorf("then it got %d lines, or out of order", len(got))
	}
}
