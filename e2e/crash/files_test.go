//go:build linux

package crash

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/google/go-cmp/cmp"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
)

const (
	service = `service: shop
provider: { name: aws }
sandboxes:
  app:
    artifact: ./app
    minimumMemory: 512
    hooks: { port: 8080, ready: true, run: &patient { timeout: 60 }, suspend: *patient, resume: *patient }
    egress: { secrets: [{ host: api.example, header: X-Key, value: made-up }] }
`
	serviceImage = "arn:aws:lambda:us-east-1:000000000000:microvm-image:shop-app-dev"
)

// essential are the files without which a start must be refused.
var essential = []string{"egress-ca.key", "serve/gvisor/records.db", "serve/gvisor/records.db-wal", "serve/gvisor/secrets.key", "serve/gvisor/tokens.key"}

// misplacements fill the place of a file that has been moved away.
var misplacements = []struct {
	name string
	fill func(path string) error
}{
	{"missing", func(string) error { return nil }},
	{"empty", func(path string) error { return os.WriteFile(path, nil, 0o600) }},
	{"unreadable", func(path string) error { return os.Mkdir(path, 0o700) }}, // root can read a file of any mode
}

// fleet is a site with a running, a suspended and a forked MicroVM, of an image with an egress secret.
type fleet struct {
	*site
	awake, asleep *microVM
	forkID        string
	// forkNote is the file that the fork has from its parent, and tag the last thing that was stored.
	forkNote, tag string
}

func newFleet(t *testing.T) *fleet {
	f := &fleet{site: newSite(t)}
	testkit.WriteTree(t, f.Dir, map[string]string{"serverless.yml": service})
	f.start()
	f.deploy()
	f.run("keys", "create", "admin")
	f.awake, f.asleep = f.launch(serviceImage), f.launch(serviceImage)
	f.awake.check()
	f.asleep.check()
	f.forkID, f.forkNote = testkit.Must(f.find(*f.awake.id).Fork(f.ctx, client.Fork{Suspended: true}))(t)[0].ID, f.awake.note
	f.asleep.ask(suspended)
	f.asleep.check()
	f.wantLeft(1, 2)
	f.store()
	return f
}

func (s *site) run(args ...string) string {
	s.t.Helper()
	output, err := s.Command(s.ctx, args...).CombinedOutput()
	if err != nil {
		s.t.Fatalf("sandpit %v: %v\n%s", args, err, output)
	}
	return string(output)
}

func (s *site) deploy() { s.run("deploy", "--endpoint", "http://"+address) }

func (s *site) find(id string) *client.MicroVM {
	return testkit.Must(testkit.Must(client.NewLocal("http://"+address))(s.t).Find(s.ctx, id))(s.t)
}

func (s *site) stop() {
	testkit.Check(s.t, errors.Join(s.server.Cmd.Process.Signal(syscall.SIGTERM), s.server.Wait()))
}

// store leaves a commit in the write-ahead log.
func (f *fleet) store() {
	f.tag = rand.Text()
	testkit.Must(f.api.TagResource(f.ctx, &sdk.TagResourceInput{Resource: aws.String(serviceImage), Tags: map[string]string{"last": f.tag}}))(f.t)
}

// checkRecords asks nothing of the guests.
func (f *fleet) checkRecords() {
	f.t.Helper()
	for id, want := range map[string]string{*f.awake.id: "RUNNING", *f.asleep.id: "SUSPENDED", f.forkID: "SUSPENDED"} {
		if vm := testkit.Must(f.api.GetMicrovm(f.ctx, &sdk.GetMicrovmInput{MicrovmIdentifier: &id}))(f.t); string(vm.State) != want {
			f.t.Fatalf("%s is %s (%s), want %s", id, vm.State, aws.ToString(vm.StateReason), want)
		}
	}
	if tags := testkit.Must(f.api.ListTags(f.ctx, &sdk.ListTagsInput{Resource: aws.String(serviceImage)}))(f.t).Tags; tags["last"] != f.tag {
		f.t.Fatalf("the image has the tags %v, want %s", tags, f.tag)
	}
}

// checkMemories resumes the MicroVMs, and finds each as it was.
func (f *fleet) checkMemories() {
	f.t.Helper()
	f.awake.check()
	f.asleep.ask(running)
	f.asleep.check()
	fork := f.find(f.forkID)
	testkit.Check(f.t, errors.Join(fork.Resume(f.ctx), fork.Await(f.ctx, running)))
	app := testkit.App{T: f.t, Client: &http.Client{Transport: fork.Transport(8080)}}
	if requests, note := app.State().Requests, app.Must(http.MethodGet, "/file?path=/note", ""); requests != 2 || note != f.forkNote {
		f.t.Errorf("the fork counts %d requests and has the file %q, want 2 and %q", requests, note, f.forkNote)
	}
}

type fileState struct {
	Size     int64
	Modified time.Time
}

// files describes those of the state directory. One database stands for the build cache.
func (s *site) files() map[string]fileState {
	found := map[string]fileState{}
	testkit.Check(s.t, fs.WalkDir(os.DirFS(s.Home), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasPrefix(name, "builder/") && entry.Name() != "records.db" {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			found[name] = fileState{info.Size(), info.ModTime()}
		}
		return err
	}))
	return found
}

// holdsMicroVMs tells the files of guests, snapshots and versions.
func holdsMicroVMs(name string) bool {
	return strings.HasPrefix(name, "serve/") && strings.Count(name, "/") > 2
}

func TestAStartWithEachFileOutOfPlace(t *testing.T) {
	f := newFleet(t)
	for _, end := range []struct {
		name string
		stop func()
	}{{"killed", f.crash}, {"stopped", f.stop}} {
		end.stop()
		testkit.Check(t, os.RemoveAll(filepath.Join(f.Home, "damaged"))) // what the last round has set aside
		files := f.files()
		names := slices.Sorted(maps.Keys(files))
		for _, name := range essential {
			if !slices.Contains(names, name) && (end.name == "killed" || !strings.HasSuffix(name, "-wal")) {
				t.Fatalf("%s is not among %v", name, names)
			}
		}
		for _, name := range names {
			for _, misplacement := range misplacements {
				if misplacement.name == "empty" && files[name].Size == 0 && !slices.Contains(essential, name) {
					continue
				}
				passed := t.Run(fmt.Sprintf("%s/%s/%s", end.name, misplacement.name, name), func(sub *testing.T) {
					f.t = sub
					defer func() { f.t = t }()
					f.startWithout(name, misplacement.fill, end.stop)
				})
				if !passed {
					t.FailNow() // the rest would fail for what this one has lost
				}
			}
		}
		f.start()
		f.checkRecords()
		f.awake.check()
	}
	f.checkMemories()
}

func (f *fleet) startWithout(name string, fill func(path string) error, stop func()) {
	t := f.t
	path, held := filepath.Join(f.Home, name), filepath.Join(filepath.Dir(f.Home), "held")
	switch {
	case strings.HasPrefix(name, "sessions/"): // each server has its own
		path = f.glob("sessions/*/" + filepath.Base(name))[0]
	case strings.HasSuffix(name, "records.db-wal"): // one that holds nothing can be done without
		f.start()
		f.store()
		stop()
	case strings.HasPrefix(name, "keys/changes/"): // a server takes these away
		testkit.Check(t, os.WriteFile(path, []byte("{}"), 0o600))
	}
	guests, whole := f.processes(), f.files()
	testkit.Check(t, errors.Join(os.Rename(path, held), fill(path)))
	defer func() {
		testkit.Check(t, errors.Join(os.RemoveAll(path), os.MkdirAll(filepath.Dir(path), 0o700), os.Rename(held, path)))
		left := f.files()
		for name, before := range whole {
			after, exists := left[name]
			shrunk := after.Size < before.Size && !strings.Contains(name, "/programs/") // those may be written again
			if holdsMicroVMs(name) && (!exists || shrunk) {
				t.Errorf("%s was lost", name)
			}
		}
		if now := f.processes(); !maps.Equal(now, guests) {
			t.Errorf("the guests were %v, and are now %v", guests, now)
		}
	}()

	before, needsKeys := f.files(), strings.HasPrefix(name, "keys/")
	if f.tryStart(fmt.Sprint("--no-auth=", !needsKeys)) != nil {
		if !slices.Contains(essential, name) && !holdsMicroVMs(name) {
			t.Errorf("it did not start:\n%s", f.server.Stderr.String())
		}
		testkit.Contains(t, f.server.Stderr.String(), path)
		if diff := cmp.Diff(before, f.files()); diff != "" {
			t.Errorf("a start that was refused changed files:\n%s", diff)
		}
		return
	}
	defer func() {
		stop()
		if t.Failed() {
			t.Log(f.server.Stderr.String())
		}
	}()
	if slices.Contains(essential, name) {
		t.Fatal("it started")
	}
	if !needsKeys { // the test's calls are not signed
		f.checkRecords()
	}
}
