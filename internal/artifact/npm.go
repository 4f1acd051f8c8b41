package artifact

import (
	"encoding/json"
	"os"
	"path"

	"github.com/sandpit/sandpit/internal/util/textfile"
)

const nodeModules = "node_modules"

// npmManifest is the part of a package.json that names other packages.
type npmManifest struct {
	Dependencies, OptionalDependencies, PeerDependencies, DevDependencies map[string]string
}

// readManifest returns an empty manifest if dir has no readable package.json.
func readManifest(root, dir string) (manifest npmManifest) {
	text, _ := os.ReadFile(hostPath(root, path.Join(dir, "package.json")))
	_ = json.Unmarshal(textfile.Decode(text), &manifest)
	return manifest
}

// devDependencies returns the installed packages below dir that only its devDependencies need. It reads what is installed,
// so it needs neither npm nor a lock file.
func devDependencies(root, dir string) (dirs []string) {
	manifest := readManifest(root, dir)
	if len(manifest.DevDependencies) == 0 {
		return nil
	}
	needed, forDev := map[string]bool{}, map[string]bool{}
	markInstalled(root, dir, needed, manifest.Dependencies, manifest.OptionalDependencies, manifest.PeerDependencies)
	markInstalled(root, dir, forDev, manifest.DevDependencies)
	for name := range forDev {
		if !needed[name] && within(dir, name) {
			dirs = append(dirs, name)
		}
	}
	return dirs
}

// markInstalled marks the directories that the named packages resolve to from dir, and those of all that they need.
func markInstalled(root, dir string, marked map[string]bool, lists ...map[string]string) {
	for _, list := range lists {
		for name := range list {
			if found := findInstalled(root, dir, name); found != "" && !marked[found] {
				marked[found] = true
				manifest := readManifest(root, found)
				markInstalled(root, found, marked, manifest.Dependencies, manifest.OptionalDependencies, manifest.PeerDependencies)
			}
		}
	}
}

// findInstalled looks for a package as Node.js does, and returns "" if it is not under root.
func findInstalled(root, dir, name string) string {
	for {
		modules := path.Join(dir, nodeModules)
		if found := path.Join(modules, name); within(modules, found) && exists(hostPath(root, found)) {
			return found
		}
		if dir == "." {
			return ""
		}
		dir = path.Dir(dir)
	}
}
