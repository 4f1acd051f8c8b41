//go:build linux

package main

import (
	_ "embed"
	"os"
)

var (
	//go:embed apps/node/server.js
	nodeScript string
	//go:embed apps/python/server.py
	pythonScript string
)

// An app answers / with the file /srv/greeting, which it reads as it starts. /hold/N fills N MiB of its memory.
type app struct {
	command, trivial []string
	// script is /srv/server, for an app that runs on a base.
	script string
	base   archive
	// spareSpeedup is how many times faster than `docker run` a launch from a spare should be.
	spareSpeedup float64
	// cloneMiB is the most memory of its own that a clone should have.
	cloneMiB float64
}

// An archive is a root file system, which an environment variable names.
type archive struct{ variable, maker string }

func (a archive) path() string { return os.Getenv(a.variable) }

var debian, withPandas = archive{debianVariable, ".ci/run"}, archive{pandasVariable, "tools/pandas-image"}

var apps = map[string]app{
	"go":     {command: []string{"/srv/app"}, trivial: []string{"/srv/app", "exit"}, spareSpeedup: 50, cloneMiB: 20},
	"node":   {command: []string{"node", "/srv/server"}, trivial: []string{"true"}, script: nodeScript, base: debian, spareSpeedup: 30, cloneMiB: 30},
	"python": {command: []string{"python3", "/srv/server"}, trivial: []string{"true"}, script: pythonScript, base: debian, spareSpeedup: 30, cloneMiB: 30},
	"pandas": {command: []string{"python3", "/srv/server", "pandas"}, script: pythonScript, base: withPandas, spareSpeedup: 30},
}
