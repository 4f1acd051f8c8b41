//go:build linux

package child

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/sandpit/sandpit/internal/runtime/host/userns"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// With one of these as its argument, the child reads no job and prints a result as JSON.
const (
	// QuerySize is followed by a directory, and gives its bytes.
	QuerySize = "size"
	// QueryMapping gives the [userns.Mapping] that a build would have.
	QueryMapping = "mapping"
)

func answerQuery(args []string) error {
	switch {
	case args[0] == QuerySize && len(args) == 2:
		bytes, _ := fsutil.Size(args[1]) // a cache made under other ids may be unreadable even here
		return json.NewEncoder(os.Stdout).Encode(bytes)
	case args[0] == QueryMapping:
		mapping, err := userns.CurrentMapping()
		if err != nil {
			return err
		}
		return json.NewEncoder(os.Stdout).Encode(mapping)
	}
	return fmt.Errorf("no such query: %q", args)
}
