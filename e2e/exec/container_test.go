//go:build linux

package exec

import (
	"context"
	"crypto/rand"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/remote"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/bases"
)

// On AWS the app is PID 1 of a container, and the shell is a second process on one of Linux's terminals. Docker gives just that.
func TestTheHelperBesideAnAppThatIsPID1(t *testing.T) {
	archive, host, programs := bases.Debian.Path(t), testkit.Docker(t), testkit.Programs(t)
	docker := func(args ...string) string {
		output, err := exec.Command("docker", append([]string{"--host", host}, args...)...).CombinedOutput()
		if err != nil {
			t.Fatalf("docker %s: %v\n%s", args, err, output)
		}
		return strings.TrimSpace(string(output))
	}
	image := "sandpit-exec-" + strings.ToLower(rand.Text())
	docker("import", archive, image)
	t.Cleanup(func() { docker("rmi", image) })

	// What AWS's shell inherits is not known, so both extremes are tried.
	for name, shellCommand := range map[string]string{
		"with the image's variables": "bash",
		"with none":                  "env -i -C / TERM=xterm /bin/dash",
	} {
		t.Run(name, func(t *testing.T) {
			id := docker("run", "--detach", "--network", "none", "--ulimit", "nofile=1024", "--user", "www-data",
				"--workdir", "/srv", "--env", "MOOD=calm", "--env", "AWS_LAMBDA_MICROVM_IMAGE_ARN=arn", image, "sleep", "600")
			t.Cleanup(func() { docker("rm", "--force", id) })
			docker("exec", "--user", "0", id, "sh", "-c", `echo "alias rm='rm -i' mv='mv -i' head=false; echo Welcome" >>/root/.bashrc`)
			var sessions remote.Sessions
			defer sessions.Close()
			r := rig{T: t, ctx: t.Context()}
			commands := sessions.Guest(remote.MicroVM{
				ID: id,
				Describe: func(context.Context) (*lambdamicrovms.GetMicrovmOutput, error) {
					return &lambdamicrovms.GetMicrovmOutput{State: client.Running}, nil
				},
				OpenShell: func(context.Context) (io.ReadWriteCloser, error) {
					return openDockerShell(t, host, id, shellCommand)
				},
				Helper: func(processor string) ([]byte, error) {
					return os.ReadFile(filepath.Join(programs, "sandpit-helper-"+processor))
				},
			}).Commands()
			run := func(spec guest.Command, input string) (printed string) {
				spec.Stdin = true
				reader := testkit.Must(commands.Exec(r.ctx, spec))(t)
				defer reader.Close()
				go func() { _ = commands.Write(r.ctx, reader.Status.ID, []byte(input), true) }() // the output shows what arrived
				for !reader.Done() {
					chunks, _, err := reader.Next(r.ctx)
					testkit.Check(t, err)
					for _, chunk := range chunks {
						printed += string(chunk.Data)
					}
				}
				return printed
			}
			const describe = `echo $(id -un) $PWD $HOME $MOOD/$TERM $(umask); grep -E 'SigIgn|CapBnd' /proc/self/status; ls /proc/self/fd`
			r.equal(run(guest.Command{Args: shell(describe)}, ""), docker("exec", id, "sh", "-c", describe)+"\n")
			r.equal(run(guest.Command{Args: shell("echo $HOME"), User: "root"}, ""), "/root\n")
			r.equal(run(guest.Command{Args: shell("cat")}, noise(3<<20)), noise(3<<20))
			testkit.Contains(t, run(guest.Command{Args: shell("ls " + guest.HelperDir + "/run")}, ""), "Permission denied")
			r.equal(run(guest.Command{Args: shell("(sleep 0.1 &); sleep 1; cat /proc/[0-9]*/stat | grep -c ') Z '")}, ""), "0\n")
		})
	}
}

// openDockerShell has script(1) make the terminal, since `docker exec --tty` takes some bytes for its own keys.
func openDockerShell(t *testing.T, host, container, shell string) (io.ReadWriteCloser, error) {
	cmd := exec.CommandContext(t.Context(), "docker", "--host", host, "exec", "--interactive", "--user", "0", container, "script", "--quiet", "--command", shell, "/dev/null")
	input, output := testkit.Must(cmd.StdinPipe())(t), testkit.Must(cmd.StdoutPipe())(t)
	t.Cleanup(func() { _ = cmd.Wait() }) // it has been killed
	return struct {
		io.ReadCloser
		io.Writer
	}{output, input}, cmd.Start()
}
