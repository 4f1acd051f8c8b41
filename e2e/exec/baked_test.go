//go:build linux

package exec

import (
	"archive/zip"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
)

// The server builds what `package` wrote for AWS, from a configuration that no longer has the key.
func TestAHelperInTheImageIsNotSent(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const header = "service: shop\nprovider: { name: aws }\nsandboxes:\n"
	users := map[string]string{"admin": "0", "plain": "1000"} // by the name of a sandbox and of its build stage
	architecture := map[string]string{"amd64": "x86_64", "arm64": "arm64"}[runtime.GOARCH]
	forAWS, unpacked := header, header
	for name := range users {
		forAWS += fmt.Sprintf("  %s: { artifact: ./app, execHelper: true, architecture: %s, build: { target: %[1]s } }\n", name, architecture)
		unpacked += fmt.Sprintf("  %s: { artifact: ./%[1]s }\n", name)
	}
	testkit.WriteTree(t, r.project.Dir, map[string]string{
		"serverless.yml":    forAWS,
		"app/.dockerignore": "*\n!app\n!sh",
		"app/Dockerfile": strings.Replace(dockerfile, "scratch", "scratch AS admin", 1) +
			// This user starts out owning the helper's directory.
			"FROM admin AS plain\nCOPY --chown=1000:1000 sh /.sandpit-exec/\nUSER 1000:1000",
	})
	r.sandpit(0, "", "package", "--bucket", "ours", "--base-image-version", "3")
	for name := range users {
		zips := testkit.Must(filepath.Glob(filepath.Join(r.project.Dir, ".serverless", "sandboxes", name+"-*.zip")))(t)
		if len(zips) != 1 {
			t.Fatalf("the zips of %s are %q", name, zips)
		}
		archive := testkit.Must(zip.OpenReader(zips[0]))(t)
		testkit.Check(t, os.CopyFS(filepath.Join(r.project.Dir, name), archive))
		archive.Close()
	}
	testkit.WriteTree(t, r.project.Dir, map[string]string{"serverless.yml": unpacked})

	a := r.behindFront()
	for name, uid := range users {
		a.run(name, func(a awsRig) {
			vm := testkit.Must(a.client.Launch(a.ctx, client.Launch{Image: strings.Replace(image, "box", name, 1), Shell: true}))(a.T)
			defer vm.Close()
			const script = "id -u; stat -c '%a %u:%g' /.sandpit-exec /.sandpit-exec/helper"
			stdout, _ := a.sandpit(0, "", "exec", vm.ID, "--", "sh", "-c", script)
			a.equal(stdout, uid+"\n755 0:0\n755 0:0\n")
			if sent := a.front.Sent.Load(); sent == 0 || sent > 8<<10 {
				a.Errorf("the first command sent %d bytes", sent)
			}
		})
	}
}
