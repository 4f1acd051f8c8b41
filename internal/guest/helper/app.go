//go:build linux

package helper

import (
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
)

// imageVariable is one that AWS gives every app.
const imageVariable = "AWS_LAMBDA_MICROVM_IMAGE_ARN="

// shellVariables are set by a shell or its terminal, and not by the image.
var shellVariables = []string{"PS1", "TERM", "SHLVL", "PWD", "OLDPWD", "_"}

// findApp works out the settings that commands start from, which only the image's builder knows for certain.
func findApp(proc fs.FS) (guest.App, tree.Owner) {
	app := appProcess(proc)
	settings := guest.App{User: userOf(app.owner), AllCapabilities: app.capabilities&(1<<unix.CAP_SYS_ADMIN) != 0}
	// The shell's are best, since the app may have changed its own. But AWS does not promise that the shell has the image's.
	settings.Env = os.Environ()
	settings.WorkingDir, _ = os.Getwd() // empty means /
	if env, dir := app.surroundings(proc); !hasImageVariable(settings.Env) && hasImageVariable(env) {
		settings.Env, settings.WorkingDir = env, dir
	}
	settings.Env = withoutShellVariables(settings.Env, homeOf(0), homeOf(app.owner.UID))
	return settings, app.owner
}

func hasImageVariable(env []string) bool {
	return slices.ContainsFunc(env, func(pair string) bool { return strings.HasPrefix(pair, imageVariable) })
}

// withoutShellVariables leaves out a HOME that is only a user's default too, so that each command gets its own user's.
func withoutShellVariables(env []string, defaultHomes ...string) []string {
	return slices.DeleteFunc(env, func(pair string) bool {
		name, value, isPair := strings.Cut(pair, "=")
		return !isPair || slices.Contains(shellVariables, name) || name == "HOME" && slices.Contains(defaultHomes, value)
	})
}

func homeOf(uid int) string {
	if account, err := user.LookupUid(uid); err == nil {
		return account.Home
	}
	return "/"
}

// userOf names a group only if it is not the user's own, since that would take away the user's other groups.
func userOf(owner tree.Owner) string {
	if account, err := user.LookupUid(owner.UID); err == nil && account.Gid == owner.GID {
		return strconv.Itoa(owner.UID)
	}
	return fmt.Sprintf("%d:%d", owner.UID, owner.GID)
}

// process is what /proc/PID/status says of one. See proc(5).
type process struct {
	pid, parent  int
	owner        tree.Owner
	capabilities uint64
}

// ownInit matches the command line of sandpit's init, under each runtime.
var ownInit = regexp.MustCompile(`^(/\.sandpit[/-]init|/init\x00machine)\x00`)

// appProcess is PID 1. Where that is sandpit's own init, as when a server stands in for AWS, it is that one's first child.
func appProcess(proc fs.FS) process {
	app := readProcess(proc, 1)
	if line, _ := fs.ReadFile(proc, "1/cmdline"); !ownInit.Match(line) {
		return app
	}
	entries, _ := fs.ReadDir(proc, ".") // processes come and go meanwhile
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && (app.pid == 1 || pid < app.pid) {
			if child := readProcess(proc, pid); child.parent == 1 {
				app = child
			}
		}
	}
	return app
}

// readProcess leaves out what cannot be read.
func readProcess(proc fs.FS, pid int) process {
	p := process{pid: pid}
	status, _ := fs.ReadFile(proc, fmt.Sprint(pid, "/status"))
	for line := range strings.Lines(string(status)) {
		fields := append(strings.Fields(line), "", "")
		switch value := fields[1]; fields[0] {
		case "PPid:":
			p.parent, _ = strconv.Atoi(value)
		case "Uid:":
			p.owner.UID, _ = strconv.Atoi(value)
		case "Gid:":
			p.owner.GID, _ = strconv.Atoi(value)
		case "CapBnd:":
			p.capabilities, _ = strconv.ParseUint(value, 16, 64)
		}
	}
	return p
}

// surroundings returns a process's variables and working directory, or nothing if it hides them.
func (p process) surroundings(proc fs.FS) (env []string, dir string) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		// Root lacks CAP_SYS_PTRACE, so only the process's own user may look. The thread ends with this goroutine.
		runtime.LockOSThread()
		_, _ = unix.Setfsgid(p.owner.GID), unix.Setfsuid(p.owner.UID)
		text, _ := fs.ReadFile(proc, fmt.Sprint(p.pid, "/environ"))
		env = strings.Split(string(text), "\x00")
		dir, _ = fs.ReadLink(proc, fmt.Sprint(p.pid, "/cwd"))
	}()
	<-done
	return env, dir
}
