package engine

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

func TestOnlyTheListedTransitionsAreMade(t *testing.T) {
	states := []State{Pending, Running, Suspending, Suspended, Terminating, Terminated}
	// Each row is a state to come from, and each column one to go to, in the order above.
	table := []string{
		"=++++.",
		".=+.+.",
		"++=++.",
		"+..=+.",
		"....=+",
		".....=",
	}
	for i, from := range states {
		for j, to := range states {
			vm := &MicroVM{engine: New(Options{}), shared: shared{state: from, changed: make(chan struct{})}}
			changed, cell, want := vm.changed, table[i][j], from
			if cell == '+' {
				want = to
			}
			err := vm.transitionLocked(to)
			if (err != nil) != (cell == '.') || vm.state != want || bounded.IsClosed(changed) != (cell == '+') {
				t.Errorf("from %s to %s gave %v and %s, and woke waiters: %t", from, to, err, vm.state, bounded.IsClosed(changed))
			}
		}
	}
}

func TestOnlyTransitionAssignsTheState(t *testing.T) {
	var found []string
	for _, name := range testkit.Must(filepath.Glob("*.go"))(t) {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		var function string
		ast.Inspect(testkit.Must(parser.ParseFile(token.NewFileSet(), name, nil, 0))(t), func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.FuncDecl:
				function = node.Name.Name
			case *ast.AssignStmt:
				for _, target := range node.Lhs {
					if field, ok := target.(*ast.SelectorExpr); ok && field.Sel.Name == "state" {
						found = append(found, function)
					}
				}
			}
			return true
		})
	}
	if !slices.Equal(found, []string{"preview", "transitionLocked"}) { // preview assigns only to a copy
		t.Errorf("the state is assigned in %v", found)
	}
}

func TestOnlyAnEndThatNobodyChoseIsAFailure(t *testing.T) {
	for want, endings := range map[bool][]ending{
		false: {requested, shutdown, {reason: reasonLifetime}, *endingForExit(runtime.Exit{})},
		true:  {*endingForExit(runtime.Exit{Code: 1}), *endingForExit(runtime.Exit{Exceeded: "out of memory"}), *endingForFault(runtime.ErrLost)},
	} {
		for _, how := range endings {
			if got := (Status{State: Terminated, Reason: how.reason}).Failed(); got != want {
				t.Errorf("Failed is %v for %q", got, how.reason)
			}
		}
	}
	if (Status{State: Suspended, Reason: reasonUnreachable}).Failed() {
		t.Error("one that has not ended has failed")
	}
}
