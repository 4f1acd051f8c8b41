package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// maxProblems keeps a file that is not a configuration at all from flooding the terminal.
const maxProblems = 200

// Problem is one mistake, or one warning, with its place.
type Problem struct {
	File    string // relative to Options.Dir where possible; empty for a flag
	Line    int    // from 1; zero if unknown
	Column  int    // from 1; zero if unknown
	Path    string // such as "sandboxes.app.hooks.port" or "--stage"; may be empty
	Message string
}

// String returns "file:line: path: message", without the parts that are unknown.
func (p Problem) String() string {
	place := p.File
	if p.Line > 0 {
		place = fmt.Sprintf("%s:%d", p.File, p.Line)
	}
	parts := slices.DeleteFunc([]string{place, p.Path, p.Message}, func(part string) bool { return part == "" })
	return strings.Join(parts, ": ")
}

// Error lists everything that is wrong with a configuration.
type Error struct {
	Problems []Problem // never empty; sorted by file and line
	Warnings []Problem // a misspelt key among these often explains a problem
	Inputs   []string  // as in Service: the files whose change could fix it
}

// Error returns each problem, and then each warning, on a line of its own.
func (e *Error) Error() string {
	var lines []string
	for _, problem := range e.Problems {
		lines = append(lines, problem.String())
	}
	for _, warning := range e.Warnings {
		lines = append(lines, "warning: "+warning.String())
	}
	return strings.Join(lines, "\n")
}

// position is a place in a file.
type position struct {
	file         string
	line, column int
}

// severity says whether a mistake is an error, a warning or ignored.
type severity int

const (
	fatal severity = iota
	warning
	silent
)

// report collects the problems of one Load.
type report struct {
	problems, warnings []Problem
}

func (r *report) add(level severity, at position, path, format string, args ...any) {
	if r.full(level) {
		return
	}
	list := &r.problems
	if level == warning {
		list = &r.warnings
	}
	problem := Problem{File: at.file, Line: at.line, Column: at.column, Path: path, Message: fmt.Sprintf(format, args...)}
	if !slices.Contains(*list, problem) {
		*list = append(*list, problem)
	}
}

// full reports whether further mistakes of this level would be dropped.
func (r *report) full(level severity) bool {
	switch level {
	case fatal:
		return len(r.problems) >= maxProblems
	case warning:
		return len(r.warnings) >= maxProblems
	default:
		return true
	}
}

func sorted(problems []Problem) []Problem {
	slices.SortStableFunc(problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
	})
	return problems
}
