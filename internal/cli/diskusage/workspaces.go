package diskusage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/node/kept"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// Workspaces is what one `dev` has kept of a project.
type Workspaces struct {
	// ID is the path of Dir below the state directory's workspaces/.
	ID         string `json:"id"`
	Dir        string `json:"directory"`
	ConfigFile string `json:"configFile"`
	// ProjectGone says that ConfigFile no longer exists.
	ProjectGone bool     `json:"projectGone"`
	Stage       string   `json:"stage"`
	Runtime     string   `json:"runtime"`
	MicroVMs    []string `json:"microvms"`
	Saves       []string `json:"saves"`
	// Bytes includes files that the snapshot cache has links to as well.
	Bytes int64 `json:"bytes"`

	Place *kept.Place `json:"-"`
}

// ListWorkspaces has a row for each place, also that of a running `dev` which has kept nothing yet.
func ListWorkspaces(home state.Home) []Workspaces {
	list := []Workspaces{}
	for _, place := range kept.All(home) {
		bytes, _ := fsutil.Size(place.Dir) // Measure reports what cannot be read
		_, err := os.Stat(place.ConfigFile)
		list = append(list, Workspaces{
			ID: filepath.Base(filepath.Dir(place.Dir)) + "/" + filepath.Base(place.Dir), Dir: place.Dir,
			ConfigFile: place.ConfigFile, ProjectGone: place.ConfigFile != "" && errors.Is(err, fs.ErrNotExist),
			Stage: place.Stage, Runtime: place.Runtime, MicroVMs: place.MicroVMs(), Saves: place.Saves(), Bytes: bytes, Place: place,
		})
	}
	return list
}
