package doctor

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/node/helpers"
	"github.com/sandpit/sandpit/internal/runtime/host/cgroup"
	"github.com/sandpit/sandpit/internal/runtime/host/hostcheck"
	"github.com/sandpit/sandpit/internal/runtime/host/userns"
	"github.com/sandpit/sandpit/internal/util/processor"
)

const appArmorSwitch = "kernel.apparmor_restrict_unprivileged_userns"

var hostChecks = []check{
	{"processor", func(context.Context) Finding { return checkProcessor(hostcheck.Read()) }},
	{"page size", func(context.Context) Finding { return checkPages(hostcheck.Read()) }},
	{"ptrace", func(context.Context) Finding { return checkPtrace(hostcheck.Read()) }},
	{"user namespaces", tryNamespaces},
	{"AppArmor", tryAppArmor},
	{"id ranges", tryIDRanges},
	{"cgroups", tryCgroups},
}

var (
	needsNamespaces = Finding{Status: Skipped, Detail: "this needs user namespaces"}
	needsOtherHost  = Finding{Status: Skipped, Detail: "this cannot run until the processor, page size and ptrace are in order"}
)

func checkProcessor(host hostcheck.Host) Finding {
	if err := host.CheckProcessor(); err != nil {
		return problem(err.Error(), "")
	}
	return passed("images and their programs must be for %s; no other processor is emulated", processor.Native)
}

func checkPages(host hostcheck.Host) Finding {
	if err := host.CheckPages(); err != nil {
		return problem(err.Error(), "")
	}
	return passed("%d KiB", host.PageBytes>>10)
}

func checkPtrace(host hostcheck.Host) Finding {
	if err := host.CheckPtrace(); err != nil {
		return problem(err.Error(), "")
	}
	return passed("Yama does not keep gVisor from tracing its own processes")
}

// enterNamespaces also makes a mount, since Ubuntu grants the namespace and then refuses its use.
var enterNamespaces = sync.OnceValue(func() error {
	cmd := exec.Command("/proc/self/exe", "--version")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   unix.CLONE_NEWUSER,
		Unshareflags: unix.CLONE_NEWNS,
		UidMappings:  []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings:  []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	return cmd.Run()
})

func tryNamespaces(context.Context) Finding {
	if err := enterNamespaces(); err != nil {
		return problem(userns.ExplainNamespaceFailure(err).Error(), "Look for a seccomp filter or a security module that refuses them")
	}
	return passed("made one, and a mount in it")
}

func tryAppArmor(context.Context) Finding {
	setting, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(appArmorSwitch, ".", "/")) // only Ubuntu's kernels have it
	self, _ := os.Executable()
	return checkAppArmor(strings.TrimSpace(string(setting)) == "1", enterNamespaces() == nil, self)
}

// plainPath means nothing special to a shell or to AppArmor.
var plainPath = regexp.MustCompile(`^/[\w./+-]+$`)

func checkAppArmor(limits, entered bool, program string) Finding {
	const detail = "it allows user namespaces only to programs that have a profile"
	switch {
	case !limits:
		return passed("it does not limit user namespaces")
	case entered:
		return passed("it limits user namespaces, but not for this sandpit")
	case !plainPath.MatchString(program):
		return problem(detail, "sudo sysctl -w "+appArmorSwitch+"=0")
	}
	// The name differs from that of the package's profile, which covers /usr/bin. The helpers inherit the profile.
	return problem(detail, fmt.Sprintf("echo 'abi <abi/4.0>, profile sandpit-local %s flags=(unconfined) { userns, }' | "+
		"sudo tee /etc/apparmor.d/sandpit-local && sudo apparmor_parser -r /etc/apparmor.d/sandpit-local", program))
}

func tryIDRanges(ctx context.Context) Finding {
	if enterNamespaces() != nil {
		return needsNamespaces
	}
	switch has, err := build.HasIDRanges(ctx); {
	case err != nil:
		return problem(err.Error(), "Fix the problems above")
	case has:
		return passed("builds can have files of other owners than root")
	}
	owners := []string{strconv.Itoa(os.Geteuid())}
	name := `"$USER"`
	if account, err := user.Current(); err == nil {
		owners = append(owners, account.Username)
	}
	var steps []string
	if _, err := exec.LookPath("newuidmap"); err != nil {
		steps = append(steps, "sudo apt install uidmap")
	}
	uids, _ := os.ReadFile("/etc/subuid") // a missing table has no ranges
	gids, _ := os.ReadFile("/etc/subgid")
	if free, needed := freeRange(owners, string(uids), string(gids)); needed {
		steps = append(steps, fmt.Sprintf("sudo usermod --add-subuids %s --add-subgids %[1]s %s", free, name))
	}
	if len(steps) == 0 {
		steps = []string{"Check that newuidmap may use its privilege here: unshare --map-auto --map-root-user true"}
	}
	return problem("builds have only root's id, and most base images need more", strings.Join(steps, " && "))
}

// freeRange returns a range of unused ids, and whether any table lacks a range for the owners.
func freeRange(owners []string, tables ...string) (free string, needed bool) {
	const size = 65536
	first := uint64(100000)
	for _, table := range tables {
		listed := false
		for line := range strings.Lines(table) {
			owner, numbers, _ := strings.Cut(line, ":")
			var start, count uint64
			if _, err := fmt.Sscanf(numbers, "%d:%d", &start, &count); err == nil {
				first, listed = max(first, start+count), listed || slices.Contains(owners, owner)
			}
		}
		needed = needed || !listed
	}
	return fmt.Sprintf("%d-%d", first, first+size-1), needed
}

func tryCgroups(context.Context) Finding {
	tree, err := cgroup.Open()
	if err != nil {
		return problem(err.Error(), "Run sandpit in a cgroup that its user owns")
	}
	return passed("%s can limit guests' memory, CPU and processes", tree)
}

func tryGVisor(ctx context.Context) Finding {
	if enterNamespaces() != nil {
		return needsNamespaces
	}
	if hostcheck.Read().CheckGVisor() != nil {
		return needsOtherHost
	}
	// The helper may have to be built. Finding it here shows that to the user, and keeps it outside the trial's timeout.
	if _, err := helpers.Find(helpers.Runsc); err != nil {
		return problem(err.Error(), "Install sandpit again")
	}
	return tryRuntime(ctx, "gvisor")
}

// tryFiles punches a hole in a file, which is how a guest's output is kept within bounds.
func tryFiles(dir string) error {
	const size = 64 << 10
	file, err := os.CreateTemp(dir, "doctor-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if _, err := file.Write(make([]byte, size)); err != nil {
		return err
	}
	if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, size); err != nil {
		return fmt.Errorf("the file system of %s cannot punch holes in files: %w", dir, err)
	}
	return nil
}
