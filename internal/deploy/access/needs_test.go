package access

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sandpit/sandpit/internal/testkit"
)

var quoted = regexp.MustCompile("`([^`]+)`")

// listedUnder returns "command action" for each pair in the table under a heading of the manual. Its first two columns hold them.
func listedUnder(t *testing.T, heading string) (pairs []string) {
	manual := string(testkit.Must(os.ReadFile("../../../docs/reference/deploying.md"))(t))
	_, section, _ := strings.Cut(manual, "\n### "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n#")
	var commands []string
	for line := range strings.Lines(section) {
		cells := strings.Split(line, "|")
		if len(cells) < 4 {
			continue
		}
		if strings.TrimSpace(cells[1]) != "" { // an empty cell continues the row above
			commands = quotedIn(strings.Replace(cells[1], "Any, with AWS variables", "`"+Variables+"`", 1))
		}
		for _, action := range caller("", "", nil, nil, strings.Join(quotedIn(cells[2]), " ")).Actions {
			for _, command := range commands {
				pairs = append(pairs, command+" "+action)
			}
		}
	}
	return pairs
}

func quotedIn(cell string) (items []string) {
	for _, match := range quoted.FindAllStringSubmatch(cell, -1) {
		items = append(items, match[1])
	}
	return items
}

func TestTheManualListsEachCommandsActions(t *testing.T) {
	distinct := func(pairs []string) []string { return slices.Compact(slices.Sorted(slices.Values(pairs))) }
	for heading, byStack := range map[string]bool{"Your own calls": false, "CloudFormation's calls": true} {
		var needed []string
		for _, need := range Needs {
			for _, command := range need.Commands {
				for _, action := range need.Actions {
					if need.ByStack == byStack {
						needed = append(needed, command+" "+action)
					}
				}
			}
		}
		if diff := cmp.Diff(distinct(needed), distinct(listedUnder(t, heading))); diff != "" {
			t.Errorf("%s (-needed +listed):\n%s", heading, diff)
		}
	}
}
