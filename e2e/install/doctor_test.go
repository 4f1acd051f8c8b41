//go:build linux

package install

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/sandpit/sandpit/internal/cli/doctor"
	"github.com/sandpit/sandpit/internal/testkit"
)

func wantFinding(t *testing.T, report doctor.Report, name string, status doctor.Status, words ...string) {
	t.Helper()
	i := slices.IndexFunc(report.Checks, func(f doctor.Finding) bool { return f.Name == name })
	if i < 0 || report.Checks[i].Status != status {
		t.Fatalf("want %s to be %s in %+v", name, status, report.Checks)
	}
	testkit.Contains(t, report.Checks[i].Detail+"\n"+report.Checks[i].Fix, words...)
}

func (p *project) doctor(runtimes ...string) (report doctor.Report) {
	p.t.Helper()
	stdout, _ := p.sandpit(0, "doctor", "--json")
	testkit.Check(p.t, json.Unmarshal([]byte(stdout), &report))
	// The vm runtime works too where the machine has QEMU and a kernel of its own.
	if !slices.Equal(slices.DeleteFunc(report.Runtimes, func(name string) bool { return name == "vm" }), runtimes) {
		p.t.Errorf("want the runtimes %v in:\n%s", runtimes, stdout)
	}
	for _, finding := range report.Checks {
		if (finding.Status == doctor.Problem) != (finding.Fix != "") {
			p.t.Errorf("every problem, and nothing else, needs a fix: %+v", finding)
		}
	}
	if left, _ := filepath.Glob(filepath.Join(p.Home, "doctor-*")); len(left) > 0 {
		p.t.Errorf("left behind: %v", left)
	}
	return report
}

func TestDoctorSucceedsWithOneRuntime(t *testing.T) {
	report := newProject(t, testkit.Programs(t)).doctor("gvisor")
	wantFinding(t, report, "user namespaces", doctor.OK)
	wantFinding(t, report, "docker", doctor.Problem, "cannot reach the Docker engine", "docker info")
	wantFinding(t, report, "AWS credentials", doctor.Problem, "STS cannot be reached", "aws configure")
}

func TestDoctorTriesDockerAndAWS(t *testing.T) {
	const caller = "arn:aws:iam::123456789012:user/tester"
	sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte("<GetCallerIdentityResponse><GetCallerIdentityResult><Arn>" + caller + "</Arn></GetCallerIdentityResult></GetCallerIdentityResponse>"))
	}))
	defer sts.Close()
	p := newProject(t, testkit.Programs(t))
	p.Env = append(p.Env, "DOCKER_HOST="+testkit.Docker(t), "AWS_ENDPOINT_URL_STS="+sts.URL)
	wantFinding(t, p.doctor("gvisor", "docker"), "AWS credentials", doctor.OK, caller)
}

func TestDoctorFailsWhenNoGuestStarts(t *testing.T) {
	p := newProject(t, t.TempDir())
	for _, name := range []string{"sandpit", "sandpit-guest"} {
		copyProgram(t, filepath.Join(testkit.Programs(t), name), filepath.Join(p.Programs, name))
	}
	copyProgram(t, "/bin/false", filepath.Join(p.Programs, "sandpit-runsc"))
	stdout, stderr := p.sandpit(1, "doctor")
	testkit.Contains(t, stdout, "ok       user namespaces", "problem  gvisor")
	testkit.Contains(t, stderr, "no runtime works")
}

// failAfter runs a script and then a command of sandpit's, which must fail, in user and mount namespaces of their own.
func (p *project) failAfter(script, command string) (stdout []byte, stderr string) {
	p.t.Helper()
	cmd := p.Command(p.ctx)
	cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-c", `(PATH=/usr/bin:/bin; ` + script + `) && exec "$0" ` + command, cmd.Path}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	stdout, err := cmd.Output()
	exit, ok := err.(*exec.ExitError)
	if !ok || exit.ExitCode() != 1 {
		p.t.Fatalf("%s ended with %v, want exit code 1:\n%s", command, err, stdout)
	}
	return stdout, string(exit.Stderr)
}

func TestYamaIsNamed(t *testing.T) {
	p := newProject(t, testkit.Programs(t))
	// This covers the real settings with plain files, and changes none.
	const showScope = "mount -t tmpfs none /proc/sys/kernel && mkdir /proc/sys/kernel/yama && >/proc/sys/kernel/yama/ptrace_scope echo "
	_, stderr := p.failAfter(showScope+"2", "dev --port 0")
	testkit.Contains(t, stderr, "ptrace_scope is 2", "sysctl -w kernel.yama.ptrace_scope=1")
	_, stderr = p.failAfter(showScope+"3", "dev --port 0 --runtime vm")
	testkit.Contains(t, stderr, "ptrace_scope is 3")

	stdout, _ := p.failAfter(showScope+"3", "doctor --json")
	var report doctor.Report
	testkit.Check(t, json.Unmarshal(stdout, &report))
	wantFinding(t, report, "ptrace", doctor.Problem, "ptrace_scope is 3", "reboot")
	wantFinding(t, report, "gvisor", doctor.Skipped)
}

func TestDoctorMendsRefusedNamespaces(t *testing.T) {
	// The limit is that of the test's own namespace.
	stdout, _ := newProject(t, testkit.Programs(t)).failAfter("echo 0 >/proc/sys/user/max_user_namespaces", "doctor --json")
	var report doctor.Report
	testkit.Check(t, json.Unmarshal(stdout, &report))
	wantFinding(t, report, "user namespaces", doctor.Problem, "sudo sysctl -w user.max_user_namespaces=")
	wantFinding(t, report, "gvisor", doctor.Skipped)
}
