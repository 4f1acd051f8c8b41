package mcp

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/client"
)

func TestAPageIsBoundedByEntriesAndByBytes(t *testing.T) {
	for target, want := range map[string]int{"short": 500, strings.Repeat("x", 4095): 8} {
		files := slices.Repeat([]client.FileInfo{{Name: "l", Target: target}}, 600)
		page := pageOf(files, 1)
		if len(page.Entries) != want || !strings.Contains(page.Note, fmt.Sprintf("offset %d.", 1+want)) {
			t.Errorf("%d entries, want %d; %s", len(page.Entries), want, page.Note)
		}
		if page = pageOf(files, 601); len(page.Entries) != 0 || page.Note != "" {
			t.Errorf("beyond the end: %+v", page)
		}
	}
}
