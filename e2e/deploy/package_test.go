//go:build unix

package deploy

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/artifact/unzip"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/testkit"
)

const packageOffline = "package --bucket ours --base-image-version 3"

// newOfflineProject fails the test on any AWS call.
func newOfflineProject(t *testing.T) *project {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("AWS was called: %s %s", r.Method, r.URL)
		w.WriteHeader(http.StatusBadRequest)
	}))
	t.Cleanup(server.Close)
	p := newProject(t, testkit.Programs(t))
	p.Env = append(p.Env, "AWS_ENDPOINT_URL="+server.URL)
	return p
}

type upload struct{ Name, Key, File string }

func (p *project) upload() upload {
	p.t.Helper()
	var uploads []upload
	testkit.Check(p.t, json.Unmarshal([]byte(p.read(".serverless/sandboxes-uploads.json")), &uploads))
	return uploads[0]
}

func TestPackageDependsOnContentAlone(t *testing.T) {
	p := newOfflineProject(t)
	p.succeeds(packageOffline).says(`Packaging "shop" for stage "dev" (us-east-1)`, "✔ Service packaged (")
	first := p.upload()
	testkit.Contains(t, p.read(".serverless/cloudformation-template-update-stack.json"), first.Key, `"BaseImageVersion": "3"`)

	testkit.Check(t, os.Chtimes(filepath.Join(p.Dir, "app/app"), time.Unix(1, 0), time.Unix(1, 0)))
	p.succeeds(packageOffline)
	equal(t, "the upload after a touch", p.upload(), first)

	p.write("app/app", "second")
	p.succeeds(packageOffline)
	equal(t, "the key is the same after an edit", p.upload().Key == first.Key, false)
	equal(t, "zips", len(must(os.ReadDir(filepath.Join(p.Dir, ".serverless/sandboxes")))), 1)
}

func TestZipHoldsWhatDevBuildsFrom(t *testing.T) {
	p := newOfflineProject(t)
	app := testkit.WriteTree(t, filepath.Join(p.Dir, "app"), map[string]string{
		".dockerignore": "*.log\n", "debug.log": "", "node_modules/left/index.js": "", "lib/deep/é.txt": "text",
	})
	testkit.Check(t, os.Chmod(filepath.Join(app, "app"), 0o750))
	testkit.Check(t, os.Mkdir(filepath.Join(app, "empty"), 0o700))
	testkit.Check(t, os.Symlink("lib/deep", filepath.Join(app, "link")))
	p.succeeds(packageOffline)

	zip, unpacked := p.read(".serverless/"+p.upload().File), t.TempDir()
	testkit.Check(t, unzip.Unpack(t.Context(), strings.NewReader(zip), int64(len(zip)), unpacked, nil))
	service := must(config.Load(config.Options{Dir: p.Dir, Local: true}))
	local, _, err := artifact.Select(service.ArtifactRules(&service.Sandboxes[0]))
	testkit.Check(t, err)
	shipped := must(artifact.List(unpacked))
	equal(t, "entries", shipped.Entries, local.Entries)
	equal(t, "digest", must(shipped.Digest()), must(local.Digest()))
}

func TestPackageLosesNoFiles(t *testing.T) {
	p := newOfflineProject(t)
	files := []string{"docs/notes.txt", ".serverless/notes.txt", ".serverless/sandboxes/mine.zip"}
	for _, name := range files {
		p.write(name, "mine")
	}
	for _, dir := range []string{"docs", "app", "."} {
		p.fails(packageOffline + " --package " + dir).says("holds other files than a package")
	}
	p.succeeds(packageOffline)
	for _, name := range files {
		equal(t, name, p.read(name), "mine")
	}
}

func TestPackageInsideArtifactIsNotZipped(t *testing.T) {
	p := newOfflineProject(t)
	p.succeeds(packageOffline)
	for range 2 {
		p.succeeds(packageOffline + " --package app/out")
		testkit.Contains(t, p.read("app/out/sandboxes-uploads.json"), p.upload().Key)
	}
}

func TestOfflinePackageRefusesAWSVariables(t *testing.T) {
	p := newOfflineProject(t)
	p.configure("", "    description: ${ssm:/text, 'fallback'}")
	p.fails(packageOffline).says("AWS is not asked")
}

func TestDamagedPackageIsRefused(t *testing.T) {
	p := newOfflineProject(t)
	p.fails("deploy --package nowhere").says("`sandpit package` makes a new one")

	p.succeeds(packageOffline)
	zip := p.upload().File
	p.write(".serverless/"+zip, "cut short")
	p.fails("deploy --package .serverless").says("has changed since it was packaged")

	p.write(".serverless/sandboxes-uploads.json", strings.Replace(p.read(".serverless/sandboxes-uploads.json"), `"`+zip+`"`, `"../app/app"`, 1))
	p.fails("deploy --package .serverless").says("which is outside it")
}

func TestPackageSaysWhatAWSLacks(t *testing.T) {
	p := newOfflineProject(t)
	p.configure("", "    setuid: true")
	p.succeeds(packageOffline).says("Warning: AWS will not honour the `setuid` of app").omits("RunMicrovm")
	p.configure("", "    observability: { logs: { logGroup: /mine } }")
	p.succeeds(packageOffline).says("Warning: AWS will not send the output of app to /mine by itself")
	p.configure("", "    command: none\n    build: {secrets: {token: swordfish}}")
	p.fails("deploy").says("sandboxes.app.command: AWS cannot", "sandboxes.app.build.secrets: AWS has no way").omits("swordfish")
}
