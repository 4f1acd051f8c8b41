// Package scaffold holds the projects under /examples, and starts a new project from one.
package scaffold

import (
	"archive/zip"
	_ "embed"
	"fmt"
	"io/fs"
	"strings"
)

// The projects are in an archive because go:embed leaves out a directory that has its own go.mod.
//
//go:generate go test -run TestArchiveIsCurrent -update
//go:embed examples.zip
var archive string

type Example struct {
	Name, Summary string
	// Next are the first commands to run, each in a terminal of its own.
	Next []string
	// OnAWS says that it also works when deployed to AWS.
	OnAWS bool
}

// All lists the examples. The first is the default.
var All = []Example{
	{"minimal", "One sandbox with a small Node server",
		[]string{"sandpit dev", "sandpit invoke --sandbox app --path /hello"}, true},
	{"complete", "Every hook, per-MicroVM values, alarms, IAM and a VPC",
		[]string{"sandpit dev", "sandpit invoke --sandbox api"}, true},
	{"self-hosted-webhook", "A MicroVM for each Claude Managed Agents session",
		[]string{"sandpit dev --allow-host 8001", "go run ./launcher   # with the three variables that README.md names"}, true},
	{"e2b", "Sandboxes for E2B's SDKs, with a code interpreter",
		[]string{"sandpit dev", "npm install && node chart.mjs   # with the E2B_ variables that dev prints"}, false},
}

// Table lists the examples for a person, one on each line.
func Table() string {
	var lines []string
	for _, example := range All {
		lines = append(lines, fmt.Sprintf("  %-21s %s", example.Name, example.Summary))
	}
	return strings.Join(lines, "\n")
}

// Find returns the example of that name.
func Find(name string) (Example, bool) {
	for _, example := range All {
		if example.Name == name {
			return example, true
		}
	}
	return Example{}, false
}

// file has a slash-separated path from the top of its project.
type file struct {
	path    string
	content []byte
}

func (e Example) files() (files []file, err error) {
	reader, err := zip.NewReader(strings.NewReader(archive), int64(len(archive)))
	if err != nil {
		return nil, err
	}
	for _, entry := range reader.File {
		if path, ok := strings.CutPrefix(entry.Name, e.Name+"/"); ok {
			content, err := fs.ReadFile(reader, entry.Name)
			if err != nil {
				return nil, err
			}
			files = append(files, file{path, content})
		}
	}
	return files, nil
}
