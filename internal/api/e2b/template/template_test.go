package template

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/catalogtest"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const region = "us-east-1"

// newService has the image "deployed", which is that of the sandbox "web".
func newService(t *testing.T) *Service {
	images, e := catalogtest.Open(t, region, "deployed")
	return New(control.New(control.Options{Backend: control.Local(e), Catalog: images, SandboxOf: func(string) string { return "web" }}), nil)
}

func callBy(key auth.Key) *control.Call {
	return &control.Call{Caller: auth.Caller{Key: key}, Region: region}
}

func TestUploadsArePrivateAndExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ann, bob := newService(t), callBy(auth.Key{ID: "ann"}), callBy(auth.Key{ID: "bob"})
		offer := func(call *control.Call, want bool) string {
			t.Helper()
			present, token, err := s.UploadToken(call, "hash")
			if err != nil || present != want {
				t.Fatalf("present is %v (%v), want %v", present, err, want)
			}
			return token
		}
		put := func(token string) error { return s.Upload(t.Context(), ann, token, bytes.NewReader(tarOf(t, "f"))) }
		token := offer(ann, false)
		for _, wrong := range []string{"", "hash", token[1:]} {
			if err := put(wrong); !fault.Denied.Has(err) {
				t.Errorf("the token %q: %v", wrong, err)
			}
		}
		testkit.Check(t, put(token))
		file := testkit.Must(s.uploads.kept[0].Open())(t)
		file.Close()
		offer(bob, false)

		time.Sleep(uploadLifetime - time.Second)
		if err := put(token); !fault.Denied.Has(err) {
			t.Errorf("an old token: %v", err)
		}
		offer(ann, true)
		time.Sleep(uploadLifetime - time.Second)
		offer(ann, true)
		time.Sleep(uploadLifetime + time.Second)
		offer(ann, false)
		if _, err := os.Stat(file.Name()); !os.IsNotExist(err) {
			t.Errorf("the file is still there: %v", err)
		}
	})
}

func TestTheUploadUsedLongestAgoMakesRoom(t *testing.T) {
	s := newService(t)
	for _, hash := range []string{"a", "b", "c"} {
		s.uploads.use(uploadKey{Hash: "a"})
		s.uploads.keep(&upload{Upload: testkit.Must(s.control.Catalog.NewUpload(t.Context(), 0))(t), key: uploadKey{Hash: hash}, size: maxKeptBytes / 2})
	}
	if kept := s.uploads.kept; len(kept) != 2 || kept[0].key.Hash != "a" || kept[1].key.Hash != "c" {
		t.Errorf("%d are kept, first %s", len(kept), kept[0].key.Hash)
	}
}

func TestWhoMayBuildWhat(t *testing.T) {
	s, ann := newService(t), callBy(auth.Key{ID: "ann"})
	for _, key := range []auth.Key{{Confined: true}, {Images: []string{"mine"}}} {
		_, beginErr := s.Begin(callBy(key), "mine", Needs{})
		if _, _, uploadErr := s.UploadToken(callBy(key), "hash"); !fault.Denied.Has(beginErr) || !fault.Denied.Has(uploadErr) {
			t.Errorf("%+v got %v and %v", key, beginErr, uploadErr)
		}
	}
	for name, want := range map[string]string{"deployed": "not a template", "web": "not a template", "team/name": "cannot name"} {
		_, err := s.Begin(ann, name, Needs{})
		testkit.Contains(t, fmt.Sprint(err), want)
	}
	id := testkit.Must(s.Begin(ann, "mine", Needs{}))(t)
	if _, err := s.Status(callBy(auth.Key{ID: "bob"}), "mine", id, 0); !fault.NotFound.Has(err) {
		t.Errorf("another key's build: %v", err)
	}
}

func TestTheSmallestSizeThatFits(t *testing.T) {
	for needs, want := range map[Needs]int{
		{}: 4096, {CPUCount: 1, MemoryMB: 512}: 512, {CPUCount: 3}: 2048, {MemoryMB: 2049}: 1024, {MinFreeDiskMB: 20 << 10}: 8192,
		{CPUCount: 17}: 0, {MemoryMB: 32769}: 0, {CPUCount: -1}: 0,
	} {
		if got, err := needs.baseline(4096); got != want || (err != nil) != (want == 0) {
			t.Errorf("%+v: got %d (%v), want %d", needs, got, err, want)
		}
	}
}

func TestWhatAChildInherits(t *testing.T) {
	parent := engine.Image{
		App: guest.App{Args: []string{"app"}, User: "ann"}, Startup: engine.Startup{Start: "start", Ready: "ready"}, Egress: rules.Rules{Restricted: true},
	}
	child := func(own engine.Startup) *plan {
		p := &plan{}
		p.Startup, p.Additions.Build.NoApp = own, true
		p.inherit(parent, catalog.Config{Hooks: &catalog.Hooks{}})
		if !p.Additions.Egress.Restricted {
			t.Error("the parent's rules were dropped")
		}
		return p
	}
	if p := child(engine.Startup{Ready: "own"}); p.Additions.Build.NoApp || p.Config.Hooks == nil || p.Startup != (engine.Startup{Start: "start", Ready: "own", User: "ann", Dir: "/"}) {
		t.Errorf("without a start command: %+v", p.Template)
	}
	parent.Egress, parent.HasEgress = rules.Rules{}, true
	if p := child(engine.Startup{Start: "own"}); !p.Additions.Build.NoApp || p.Config.Hooks != nil || p.Startup != (engine.Startup{Start: "own"}) {
		t.Errorf("with one: %+v", p.Template)
	}
}

func TestALongLogIsCutButHasItsEnd(t *testing.T) {
	b := &build{state: waiting}
	for range 2000 {
		b.print(strings.Repeat("a", 1000))
	}
	b.end(&Reason{Message: "it failed\nAdvice"})
	all := b.status(0).LogEntries
	if last := b.status(len(all) - 2).LogEntries; len(all) > 1100 || len(last) != 2 || last[0].Level != "warn" || last[1].Message != "it failed" {
		t.Errorf("the log has %d lines, and ends with %.100v", len(all), last)
	}
	if after := b.status(len(all) + 5); after.LogEntries == nil || len(after.LogEntries) > 0 || after.Status != failed {
		t.Errorf("after the end: %+v", after)
	}
}
