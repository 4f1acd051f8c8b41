package fsutil

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestAMemoSparesTheNextProcessAReadUntilAWriteOrAReboot(t *testing.T) {
	path, memo := filepath.Join(t.TempDir(), "disk"), Memo(filepath.Join(t.TempDir(), "memo"))
	past := time.Now().Add(-time.Hour)
	write := func(content string, at time.Time) {
		testkit.Check(t, errors.Join(os.WriteFile(path, []byte(content), 0o600), os.Truncate(path, minMemoBytes), os.Chtimes(path, at, at)))
	}
	inNewProcess := func() Checksum { return testkit.Must((&Checksums{Memo: memo}).Of(path))(t) }
	write("good", past)
	good := inNewProcess()

	write("else", past) // which only a read can tell
	if inNewProcess() != good {
		t.Error("the file was read again")
	}
	stored := string(testkit.Must(os.ReadFile(string(memo)))(t))
	testkit.Check(t, os.WriteFile(string(memo), []byte(strings.Replace(stored, `"boot":"`, `"boot":"earlier`, 1)), 0o600))
	if inNewProcess() == good {
		t.Error("a checksum outlived a reboot")
	}

	write("good", past)
	if testkit.Must((&Checksums{Memo: memo}).Expect(path, good))(t) != good {
		t.Error("a repair that kept the file's time went unnoticed")
	}
	write("evil", time.Now())
	if inNewProcess() == good {
		t.Error("a write went unnoticed")
	}
}

func TestAMemoIsBoundedAndOutlivesDamage(t *testing.T) {
	memo := Memo(filepath.Join(t.TempDir(), "memo"))
	testkit.Check(t, os.WriteFile(string(memo), []byte("{dam"), 0o600))
	for i := range maxMemoEntries + 1 {
		memo.Put(fmt.Sprint(i), i)
	}
	var got int
	if memo.Get("0", &got) || !memo.Get("1", &got) || got != 1 {
		t.Errorf("it did not forget only the oldest; got %d", got)
	}
}
