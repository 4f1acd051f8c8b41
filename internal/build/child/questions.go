//go:build linux

package child

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/sandpit/sandpit/internal/runtime/host/userns"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// Given one of these as its argument, the child takes no job and prints an answer in JSON.
const (
	// AskSize is followed by a directory, and gives its bytes.
	AskSize = "size"
	// AskMapping gives the [userns.Mapping] that a build would have.
	AskMapping = "mapping"
)

func answer(question []string) error {
	switch {
	case question[0] == AskSize && len(question) == 2:
		bytes, _ := fsutil.Size(question[1]) // a cache made under other ids may be closed even to us
		return json.NewEncoder(os.Stdout).Encode(bytes)
	case question[0] == AskMapping:
		mapping, err := userns.CurrentMapping()
		if err != nil {
			return err
		}
		return json.NewEncoder(os.Stdout).Encode(mapping)
	}
	return fmt.Errorf("no such question: %q", question)
}
