//go:build linux

package serve

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/monitor/logs"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// newStoreVariable names a directory to add under testdata/stores, for a release
// that changes a stored format. One that is there must never be written again.
const newStoreVariable = "SANDPIT_TEST_NEW_STORE"

// decades keeps a stored MicroVM within its lifetime.
const decades = "500000h"

const storedSandbox = `  app:
    artifact: ./app
    environment: { EDITION: stored }
    tags: { team: blue }
    egress: { allow: [example.com], secrets: [{ host: example.com, header: X-Key, value: made-up }] }
`

// storeContents is what a stored state directory is known to hold. Its keys open nothing else.
type storeContents struct {
	Admin, Limited                 aws.Credentials
	Running, Suspended, Terminated string
}

func TestStoresOfEarlierReleasesOpenWhole(t *testing.T) {
	if name := os.Getenv(newStoreVariable); name != "" {
		writeStore(t, filepath.Join("testdata", "stores", name))
	}
	stores := testkit.Must(filepath.Glob("testdata/stores/*"))(t)
	if len(stores) == 0 {
		t.Fatal("there is no store")
	}
	for _, dir := range stores {
		t.Run(filepath.Base(dir), func(t *testing.T) { checkStore(t, dir) })
	}
}

func checkStore(t *testing.T, dir string) {
	s := newSite(t, storedSandbox)
	var stored storeContents
	testkit.Check(t, json.Unmarshal(testkit.Must(os.ReadFile(filepath.Join(dir, "contents.json")))(t), &stored))
	testkit.Check(t, errors.Join(os.RemoveAll(s.operator.Home), os.CopyFS(s.operator.Home, os.DirFS(filepath.Join(dir, "state")))))
	// The CA's key is not among the files. Only the second start, which needs no flag, must have no warning.
	s.serve("--accept-loss", "egress-ca.key")
	testkit.Check(t, s.server.Cmd.Process.Kill())
	_, s.server = s.server.Wait(), nil
	s.serve()
	for line := range strings.Lines(s.server.Stderr.String()) {
		if !strings.Contains(line, "/disk is missing") { // the store leaves the disks out
			lacks(t, line, `"level":"WARN"`) // as there is if the sealed rules cannot be read
		}
	}

	api := sdk.NewFromConfig(s.settings(stored.Admin))
	image := aws.String("arn:aws:lambda:us-east-1:000000000000:microvm-image:shop-app-dev")
	version := testkit.Must(api.GetMicrovmImageVersion(s.ctx, &sdk.GetMicrovmImageVersionInput{ImageIdentifier: image, ImageVersion: aws.String("1.0")}))(t)
	tags := testkit.Must(api.ListTags(s.ctx, &sdk.ListTagsInput{Resource: image}))(t).Tags
	if version.State != types.MicrovmImageVersionStateSuccessful || version.EnvironmentVariables["EDITION"] != "stored" || tags["team"] != "blue" {
		t.Errorf("the version is %+v, with the tags %v", version, tags)
	}
	for id, want := range map[string]string{stored.Running: "TERMINATED The MicroVM was lost", stored.Suspended: "SUSPENDED", stored.Terminated: "TERMINATED Success."} {
		var vm *sdk.GetMicrovmOutput
		testkit.Eventually(t, "it is not terminating", func() bool { // a lost one is freed in the background
			vm = testkit.Must(api.GetMicrovm(s.ctx, &sdk.GetMicrovmInput{MicrovmIdentifier: &id}))(t)
			return vm.State != types.MicrovmStateTerminating
		})
		testkit.Contains(t, string(vm.State)+" "+aws.ToString(vm.StateReason), want)
	}
	if images := testkit.Must(sdk.NewFromConfig(s.settings(stored.Limited)).ListMicrovmImages(s.ctx, &sdk.ListMicrovmImagesInput{}))(t).Items; len(images) != 1 || *images[0].Name != "kept" {
		t.Errorf("the limited key sees %+v", images)
	}
	s.signAs(stored.Admin)
	testkit.Contains(t, s.exit(0, "info"), "shop-app-dev")

	kept := testkit.Must(logs.Open(s.ctx, filepath.Join(s.operator.Home, "logs.db")))(t)
	defer kept.Close()
	lines := testkit.Must(logs.NewReader(kept, logs.Query{Source: "arn:aws:lambda:us-east-1:000000000000:microvm-image:kept"}).Next(s.ctx))(t)
	if len(lines) != 1 || lines[0].Text != "asked for /remember" || lines[0].MicroVM != stored.Terminated {
		t.Errorf("the log has %+v", lines)
	}
}

// writeStore leaves out the disks, snapshots and programs, which are too large, and the CA's key, which is plain PEM.
func writeStore(t *testing.T, dir string) {
	s := newSite(t, storedSandbox)
	s.serve("--max-lifetime", decades)
	s.exit(0, "deploy")
	run := func() string { return strings.Fields(s.exit(0, "run --sandbox app"))[0] }
	stored := storeContents{Admin: s.admin, Limited: s.newKey("limited", "--image", "kept"), Running: run(), Suspended: run()}
	s.exit(0, "save "+stored.Running+" --image kept")
	// A saved image has no retention, so its line never expires.
	vm := testkit.Must(testkit.Must(client.New(s.settings(s.admin), s.endpoint))(t).Launch(s.ctx, client.Launch{Image: "kept"}))(t)
	stored.Terminated = vm.ID
	testkit.Must(harness.Get(s.ctx, vm, "/remember"))(t)
	s.exit(0, "suspend "+stored.Suspended)
	s.exit(0, "terminate "+stored.Terminated)
	testkit.Check(t, s.server.Cmd.Process.Kill())
	_ = s.server.Wait()

	files := map[string]string{"contents.json": string(testkit.Must(json.MarshalIndent(stored, "", "  "))(t))}
	testkit.Check(t, fs.WalkDir(os.DirFS(s.operator.Home), ".", func(path string, entry fs.DirEntry, err error) error {
		if slices.Contains([]string{"builder", "sessions", "serve/gvisor/gvisor"}, path) {
			return fs.SkipDir
		}
		if err == nil && entry.Type().IsRegular() && !slices.Contains([]string{".img", ".lock", ".db-shm"}, filepath.Ext(path)) && !slices.Contains([]string{"disk", "egress-ca.key"}, entry.Name()) {
			files["state/"+path] = string(testkit.Must(os.ReadFile(filepath.Join(s.operator.Home, path)))(t))
		}
		return err
	}))
	testkit.Check(t, errors.Join(os.MkdirAll(filepath.Dir(dir), 0o755), os.Mkdir(dir, 0o755)))
	testkit.WriteTree(t, dir, files)
	s.server = nil
	s.serve() // which ends the guests
}
