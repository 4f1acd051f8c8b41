package testkit

import (
	"bytes"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"testing"
)

// PythonVariable names a Python that has moto's server.
const PythonVariable = "SANDPIT_TEST_PYTHON"

//go:embed moto_launcher.py
var motoLauncher string

// Moto starts an empty imitation of AWS on the loopback until the test ends, and
// returns its URL. It takes any keys, for the account 123456789012.
func Moto(t testing.TB) (endpointURL string) {
	t.Helper()
	python := os.Getenv(PythonVariable)
	if python == "" {
		Skip(t, "it needs moto: set "+PythonVariable+" to a Python that has moto[server]")
	}
	cmd := exec.Command(python, "-I", "-c", motoLauncher)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(),
		"AWS_EC2_METADATA_DISABLED=true", "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test",
		"AWS_ENDPOINT_URL=http://127.0.0.1:1", "MOTO_EC2_LOAD_DEFAULT_AMIS=false",
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	// The server ends when this pipe closes, so even a killed test leaves none behind.
	stdin, err := cmd.StdinPipe()
	Check(t, err)
	announcement, err := cmd.StdoutPipe()
	Check(t, err)
	Check(t, cmd.Start())
	t.Cleanup(func() {
		stdin.Close()
		if err := cmd.Wait(); err != nil || (t.Failed() && stderr.Len() > 0) {
			t.Logf("moto (%v) printed:\n%s", cmd.ProcessState, &stderr)
		}
	})

	var port int
	if _, err := fmt.Fscanln(announcement, &port); err != nil {
		t.Fatalf("moto did not start under %s: %v", python, err)
	}
	return fmt.Sprintf("http://127.0.0.1:%d", port)
}
