// Package kept holds what `dev` keeps between its runs: named MicroVMs and saves.
//
// They lie in a [Place], which is laid out as a server's directory is, and which one process uses at a time.
// A project has more than one if it has been run with several stages or runtimes, or several times at once.
// This layout of the state directory's workspaces/ is a stored format:
//
//	PROJECT/once-saved/NAME               an empty file for each name that a save has ever had
//	PROJECT/RUNTIME.N.STAGE/              a place
//	PROJECT/RUNTIME.N.STAGE/about.json    whose it is
//	PROJECT/RUNTIME.N.STAGE/named/NAME    an empty file for each MicroVM, since only the place's user can read its records
//	PROJECT/RUNTIME.N.STAGE/saved/NAME    and one for each save
package kept

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/util/fault"
)

// Project is one checkout of a service, at one stage.
type Project struct {
	Home              state.Home
	ConfigFile, Stage string
}

// dir is the same for every stage, and through every link to the project's directory.
func (p Project) dir() string {
	parent := filepath.Dir(p.ConfigFile)
	if resolved, err := filepath.EvalSymlinks(parent); err == nil {
		parent = resolved
	}
	sum := sha256.Sum256([]byte(filepath.Join(parent, filepath.Base(p.ConfigFile))))
	return filepath.Join(p.Home.Workspaces(), fmt.Sprintf("%.40s-%.6x", url.PathEscape(filepath.Base(parent)), sum))
}

func (p Project) onceSaved() nameSet { return nameSet(filepath.Join(p.dir(), "once-saved")) }

// WasSaved reports whether a save has ever had the name, at any stage.
func (p Project) WasSaved(name string) bool { return p.onceSaved().has(name) }

// Places returns those of its stage, under every runtime.
func (p Project) Places() (places []*Place) {
	for _, place := range placesIn(p.dir()) {
		if place.Stage == p.Stage {
			places = append(places, place)
		}
	}
	return places
}

// CheckName refuses a name that a place other than own has, since a second MicroVM of that name would pass for the first. Own may be nil.
func (p Project) CheckName(name string, own *Place) error {
	for _, place := range p.Places() {
		if (own == nil || place.Dir != own.Dir) && place.named().has(name) {
			return fault.Invalid.Errorf("This project has a MicroVM named %s that this sandpit cannot reach. It belongs to %s. "+
				"Use it there, or choose another name. `sandpit disk workspaces` lists what is kept.", name, place.User())
		}
	}
	return nil
}

// A nameSet is a directory of empty files.
type nameSet string

func (s nameSet) file(name string) string { return filepath.Join(string(s), url.PathEscape(name)) }

func (s nameSet) has(name string) bool {
	info, err := os.Lstat(s.file(name))
	return err == nil && !info.IsDir()
}

func (s nameSet) add(name string) error {
	if err := os.MkdirAll(string(s), 0o700); err != nil {
		return err
	}
	return state.Touch(s.file(name))
}

// remove may fail, since the next user of the place calls set.
func (s nameSet) remove(name string) { os.Remove(s.file(name)) }

func (s nameSet) list() []string {
	names := []string{}
	entries, _ := os.ReadDir(string(s)) // it need not exist
	for _, entry := range entries {
		if name, err := url.PathUnescape(entry.Name()); err == nil {
			names = append(names, name)
		}
	}
	return names
}

// set makes these the only names.
func (s nameSet) set(names map[string]bool) error {
	for _, name := range s.list() {
		if !names[name] {
			s.remove(name)
		}
	}
	for name := range names {
		if err := s.add(name); err != nil {
			return err
		}
	}
	return nil
}
