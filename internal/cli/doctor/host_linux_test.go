package doctor

import (
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/runtime/host/hostcheck"
)

func TestEachFaultOfTheHostHasItsOwnFinding(t *testing.T) {
	judges := []func(hostcheck.Host) Finding{checkProcessor, checkPages, checkPtrace}
	for faulty, host := range []hostcheck.Host{{Processor: "other", PageBytes: 4096}, {PageBytes: 16384}, {PageBytes: 4096, PtraceScope: 2}} {
		for i, judge := range judges {
			if got := judge(host); (got.Status == Problem) != (i == faulty) || (got.Fix != "") != (i == faulty) {
				t.Errorf("%+v gives %+v", host, got)
			}
		}
	}
}

func TestAppArmorIsAProblemOnlyWhenItHasRefused(t *testing.T) {
	for _, c := range []struct {
		limits, entered bool
		program, fix    string
	}{
		{false, false, "/usr/local/bin/sandpit", ""},
		{true, true, "/usr/local/bin/sandpit", ""},
		{true, false, "/usr/local/bin/sandpit", "profile sandpit-local /usr/local/bin/sandpit flags=(unconfined) { userns, }"},
		{true, false, "/home/o'neil/*/sandpit", "sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0"},
	} {
		got := checkAppArmor(c.limits, c.entered, c.program)
		if (got.Status == Problem) != (c.fix != "") || !strings.Contains(got.Fix, c.fix) {
			t.Errorf("%+v gives %+v", c, got)
		}
	}
}

func TestTheSuggestedRangeIsNoOneElses(t *testing.T) {
	const uids, gids = "ann:100000:65536\nbob:165536:65536\n", "ann:100000:65536\n1001:300000:10\n"
	if free, needed := freeRange([]string{"bob"}, uids, gids); free != "300010-365545" || !needed {
		t.Errorf("bob, who has no group ids, gets %s, %t", free, needed)
	}
	if _, needed := freeRange([]string{"1001", "bob"}, uids, gids); needed {
		t.Error("a user who is listed by name and by number needs no more")
	}
}
