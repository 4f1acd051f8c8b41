package client_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestImportingItIsCheap(t *testing.T) {
	listed, err := exec.Command("go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", ".").Output()
	if err != nil || len(listed) == 0 {
		t.Fatal(err)
	}
	// None of the server's: gVisor, BuildKit, SQLite or Docker's client.
	allowed := []string{
		"github.com/sandpit/sandpit", "github.com/aws/", "golang.org/x/",
		"github.com/coder/websocket", "github.com/gofrs/flock", "github.com/docker/go-units", "github.com/moby/patternmatcher",
	}
	for _, module := range slices.Compact(slices.Sorted(strings.FieldsSeq(string(listed)))) {
		if !slices.ContainsFunc(allowed, func(prefix string) bool { return strings.HasPrefix(module, prefix) }) {
			t.Errorf("it pulls in %s", module)
		}
	}
}

// A user cannot name an internal type.
func TestNoInternalTypeIsExported(t *testing.T) {
	names, _ := filepath.Glob("*.go")
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		internal := map[string]bool{}
		for _, imported := range file.Imports {
			internal[path.Base(strings.Trim(imported.Path.Value, `"`))] = strings.Contains(imported.Path.Value, "/internal/")
		}
		ast.FileExports(file)
		ast.Inspect(file, func(node ast.Node) bool {
			if selector, ok := node.(*ast.SelectorExpr); ok {
				if from, ok := selector.X.(*ast.Ident); ok && internal[from.Name] {
					t.Errorf("%s exports %s.%s", name, from.Name, selector.Sel.Name)
				}
			}
			_, isBody := node.(*ast.BlockStmt)
			return !isBody
		})
	}
}
