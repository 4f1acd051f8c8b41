package preflight

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/egress/rules"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/state/seal"
	"github.com/sandpit/sandpit/internal/state/store"
	"github.com/sandpit/sandpit/internal/testkit"
)

// site is a server's state directory.
type site struct {
	t *testing.T
	checker
	warned string
}

func newSite(t *testing.T) *site {
	home := state.Home(t.TempDir())
	s := &site{t: t, checker: checker{Options: Options{Home: home, Dir: home.Server("gvisor")}}}
	s.Warn = func(text string) { s.warned += text + "\n" }
	testkit.Check(t, os.MkdirAll(s.Dir, 0o700))
	testkit.Must(s.run())(t)
	return s
}

// newUsedSite has a version that needs both keys, and a suspended MicroVM.
func newUsedSite(t *testing.T) *site {
	s := newSite(t)
	authority := testkit.Must(testkit.Must(s.Authority.Get())(t).Authority([]rules.Secret{{Host: "api.example"}}))(t)
	version := catalog.Version{Name: "1.0", Status: catalog.Active, Fingerprint: "deployed", Result: &catalog.BuildResult{}}
	version.Sealed = testkit.Must(seal.ReadKey(s.path(secretsFile)))(t).Seal([]byte("{}"), "id")
	version.Result.Image.App.Root, version.Result.Image.HasEgress = authority.RootPEM(), true
	s.put(catalog.ImageKind, "arn", catalog.Image{ARN: "arn", ID: "id", Versions: []catalog.Version{version}})
	s.suspend("vm")
	testkit.WriteTree(t, s.Dir, map[string]string{"versions/id-1.0/disk": "a disk"})
	return s
}

func (s *site) run(lost ...string) (seal.Key, error) {
	s.Authority, s.AcceptLoss = NewAuthorityKey(s.Home), lost
	return Run(s.t.Context(), s.Options)
}

func (s *site) put(kind, key string, record any) {
	records := testkit.Must(store.Open(s.t.Context(), s.path(recordsFile)))(s.t)
	testkit.Check(s.t, errors.Join(store.TableOf[any](records, kind).Put(key, record), records.Close()))
}

func (s *site) suspend(id string) {
	s.put("microvm", id, engine.Record{ID: id, Status: engine.Status{State: engine.Suspended}, Progress: engine.StoredProgress{Started: true}})
	testkit.WriteTree(s.t, s.Dir, map[string]string{"suspended/" + id + "/pages.img": "memory"})
}

func (s *site) files() map[string]string {
	found, home := map[string]string{}, os.DirFS(string(s.Home))
	testkit.Check(s.t, fs.WalkDir(home, ".", func(name string, _ fs.DirEntry, err error) error {
		content, _ := fs.ReadFile(home, name) // none for a directory
		found[name] = string(content)
		return err
	}))
	return found
}

func (s *site) setAside(name string) bool {
	return len(testkit.Must(filepath.Glob(filepath.Join(s.Home.Damaged(), "*", name)))(s.t)) > 0
}

// eachMisplacement gives test a used site, in which a file has been moved to held.
func eachMisplacement(t *testing.T, test func(s *site, name, how, held string)) {
	another := newUsedSite(t)
	for _, name := range Files {
		for how, fill := range map[string]func(path string) error{
			"missing":    func(string) error { return nil },
			"empty":      state.Touch,
			"unreadable": func(path string) error { return os.Mkdir(path, 0o700) },
			"dangling":   func(path string) error { return os.Symlink("nothing", path) },
			"another's": func(path string) error {
				return state.WriteFile(path, testkit.Must(os.ReadFile(another.path(name)))(t))
			},
		} {
			if how == "another's" && name == recordsFile { // whose images need its keys too
				continue
			}
			t.Run(name+" "+how, func(t *testing.T) {
				s, held := newUsedSite(t), filepath.Join(t.TempDir(), "held")
				testkit.Check(t, errors.Join(os.Rename(s.path(name), held), fill(s.path(name))))
				test(s, name, how, held)
			})
		}
	}
}

func TestAFileOutOfPlaceIsRefusedUntilItIsBack(t *testing.T) {
	eachMisplacement(t, func(s *site, name, _, held string) {
		before := s.files()
		_, err := s.run(slices.DeleteFunc(slices.Clone(Files), func(other string) bool { return other == name })...)
		testkit.Contains(s.t, fmt.Sprint(err), s.path(name), "sandpit restore", "--accept-loss "+name)
		if after := s.files(); !maps.Equal(before, after) {
			s.t.Errorf("files were changed, and are now %v", slices.Sorted(maps.Keys(after)))
		}
		testkit.Check(s.t, errors.Join(os.RemoveAll(s.path(name)), os.Rename(held, s.path(name))))
		testkit.Must(s.run())(s.t)
	})
}

func TestALossNeedBeAcceptedOnlyOnce(t *testing.T) {
	eachMisplacement(t, func(s *site, name, how, _ string) {
		testkit.Must(s.run(name))(s.t)
		testkit.Contains(s.t, s.warned, lossEffects[name])
		testkit.Must(s.run())(s.t)
		if kept := how == "missing" || how == "another's" && name == authorityFile; s.setAside(name) == kept {
			s.t.Errorf("set aside: %t", !kept)
		}
		if lost := name == recordsFile; s.setAside("vm") != lost || s.setAside("id-1.0") != lost {
			s.t.Errorf("the files are %v", slices.Sorted(maps.Keys(s.files())))
		}
		s.problems = map[string]error{}
		testkit.Check(s.t, s.checkRecords(s.t.Context()))
		for _, image := range s.images {
			if active := image.LatestActive() != ""; active != (name == tokensFile) {
				s.t.Errorf("the version is active: %t", active)
			}
		}
	})
}

func TestAnOlderCopyOfTheRecordsCanBeAccepted(t *testing.T) {
	s := newUsedSite(t)
	older := testkit.Must(os.ReadFile(s.path(recordsFile)))(t)
	s.suspend("later")
	testkit.Check(t, os.WriteFile(s.path(recordsFile), older, 0o600))
	_, err := s.run()
	testkit.Contains(t, fmt.Sprint(err), "older copy")

	testkit.Must(s.run(recordsFile))(t)
	if !s.setAside("later") || s.setAside("vm") || s.setAside("id-1.0") {
		t.Errorf("the files are %v", slices.Sorted(maps.Keys(s.files())))
	}
}

func TestAFlagThatIsLeftInChangesNothing(t *testing.T) {
	s := newUsedSite(t)
	before := s.files()
	testkit.Must(s.run(Files...))(t)
	if !maps.Equal(before, s.files()) || strings.Count(s.warned, "Leave out") != len(Files) {
		t.Errorf("files were changed, or it said:\n%s", s.warned)
	}
}

func TestKeysThatNothingNeedsAreMadeAgain(t *testing.T) {
	s := newSite(t)
	testkit.Check(t, errors.Join(os.Remove(s.path(secretsFile)), os.Truncate(s.path(tokensFile), 0), state.Touch(s.path(authorityFile))))
	key := testkit.Must(s.run())(t)
	s.suspend("vm")
	if again, err := s.run(); again != key {
		t.Errorf("the key of tokens did not last: %v", err)
	}
}

func TestACAKeyThatHasGoneIsNotMadeAgain(t *testing.T) {
	s := newUsedSite(t)
	testkit.Must(s.run())(t)
	root := testkit.Must(testkit.Must(egress.ReadAuthorityKey(s.path(authorityFile)))(t).Authority(nil))(t).RootPEM()
	testkit.Check(t, os.Remove(s.path(authorityFile)))
	if !testkit.Must(s.Authority.Get())(t).Owns(root) {
		t.Error("the running server has another key")
	}
	_, err := NewAuthorityKey(s.Home).Get() // as `dev` would
	testkit.Contains(t, fmt.Sprint(err), s.path(authorityFile), s.Dir)
	if _, err := os.Stat(s.path(authorityFile)); err == nil {
		t.Error("a key was made")
	}
}
