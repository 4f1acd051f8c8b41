package build_test

import (
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/testkit"
)

const (
	// testUser has a range in /etc/subuid and /etc/subgid.
	testUser = "sandpit-test"
	// asUserVariable is set in a test process that runs as testUser.
	asUserVariable = "SANDPIT_TEST_AS_USER"
	// inNamespaceVariable is set in a test process that has a user namespace to itself.
	inNamespaceVariable = "SANDPIT_TEST_IN_NAMESPACE"
)

func TestOwnersAsRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		testkit.Skip(t, "this test needs root")
	}
	checkOwners(t, newProject(t))
}

func checkOwners(t *testing.T, p *project) {
	p.write(map[string]string{"passwd": "ann:x:1500:1500::/home/ann:/bin/sh\n"})
	built := p.build("FROM " + newRegistry(t).push("owned", base{owner: 42}.image(t)) + `
COPY sh /bin/sh
COPY passwd /etc/
COPY --chown=7:7 passwd /copied
RUN append /given x && chown 65534 /given
USER ann
WORKDIR /home/ann
RUN whoami me
USER 1600
WORKDIR /numbered
RUN --mount=type=cache,target=/shared,mode=777 whoami /shared/me && cp /shared/me me
`)
	built.wantFiles(map[string]string{"home/ann/me": "1500:1500", "numbered/me": "1600:0"})
	for name, id := range map[string]uint32{"bin/sh": 0, "base": 42, "copied": 7, "given": 65534, "home/ann/me": 1500} {
		built.wantOwner(name, id)
	}
}

func TestNormalUser(t *testing.T) {
	if os.Getenv(asUserVariable) == "" {
		rerunAsUser(t)
		return
	}
	p := newProject(t)
	t.Run("single id", func(t *testing.T) {
		t.Setenv("PATH", "") // as if uidmap were not installed
		p := p.in(t)
		built := p.build(withShell + "RUN whoami /me\nUSER 7\n")
		built.wantFiles(map[string]string{"me": "0:0"})
		built.wantOwner("me", 0)

		advice := []string{"uidmap", "/etc/subuid"}
		p.fail(withShell+"COPY --chown=7 sh /", "line 4", advice...)
		p.fail(withShell+"RUN chown 7 /bin/sh", "line 4", advice...)
		p.fail(withShell+"USER 7\nRUN --mount=type=cache,target=/c,mode=777 append /c/file x", "line 5",
			append(advice, "invalid argument")...)
		p.fail("FROM "+newRegistry(t).push("owned", base{owner: 42}.image(t)), "only one user id", advice...)
	})
	t.Run("range, in the same directory", func(t *testing.T) { checkOwners(t, p.in(t)) })
	t.Run("drafts", func(t *testing.T) { checkDrafts(t, p.in(t)) })
}

// The limit that this test sets belongs to a user namespace that it makes.
func TestNamespacesForbidden(t *testing.T) {
	p := newProject(t)
	if os.Getenv(inNamespaceVariable) != "" {
		testkit.Check(t, os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0))
		p.fail(withShell+"RUN echo", "does not let sandpit use user namespaces", "sysctl -w user.max_user_namespaces")
		testkit.Check(t, os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("100"), 0)) // for the clean-up
		return
	}
	for _, id := range []int{0, 1000} {
		cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), inNamespaceVariable+"=1")
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getegid(), Size: 1}},
			AmbientCaps: []uintptr{unix.CAP_SYS_RESOURCE},
		}
		wantPass(t, cmd)
	}
}

// in returns the project for use in a subtest.
func (p project) in(t *testing.T) *project {
	p.t = t
	return &p
}

// rerunAsUser runs the calling test in a process of testUser.
func rerunAsUser(t *testing.T) {
	testkit.NeedGuests(t)
	account, err := user.Lookup(testUser)
	if _, noMapper := exec.LookPath("newuidmap"); err != nil || noMapper != nil || os.Geteuid() != 0 {
		testkit.Skip(t, "this test needs root, the uidmap package and the user "+testUser)
	}
	uid, err := strconv.Atoi(account.Uid)
	testkit.Check(t, err)
	gid, err := strconv.Atoi(account.Gid)
	testkit.Check(t, err)

	// The programs may lie where only root can look.
	home := t.TempDir()
	testkit.Check(t, os.Chmod(filepath.Dir(home), 0o755))
	testkit.Check(t, os.Chown(home, uid, gid))
	testkit.Check(t, os.WriteFile(filepath.Join(home, "sh"), shell(t), 0o755))
	for name, source := range map[string]string{"test": "/proc/self/exe", "sandpit-runsc": filepath.Join(testkit.Programs(t), "sandpit-runsc")} {
		program, err := os.ReadFile(source)
		testkit.Check(t, err)
		testkit.Check(t, os.WriteFile(filepath.Join(home, name), program, 0o755))
	}

	cmd := exec.CommandContext(t.Context(), filepath.Join(home, "test"), "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Dir = home
	cmd.Env = append(os.Environ(), asUserVariable+"=1", "HOME="+home, "TMPDIR="+home, "USER="+testUser,
		shellVariable+"="+filepath.Join(home, "sh"), testkit.ProgramsVariable+"="+home)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
	wantPass(t, cmd)
}

// wantPass runs a process that repeats the calling test.
func wantPass(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	output, err := cmd.CombinedOutput()
	t.Logf("%s", output)
	if err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()+" ") {
		t.Fatalf("the test did not pass (%v)", err)
	}
}
