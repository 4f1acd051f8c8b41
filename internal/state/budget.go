package state

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/docker/go-units"
)

// The variables that set the budgets.
const (
	SnapshotBudgetVariable   = "SANDPIT_SNAPSHOT_BUDGET"
	BuildCacheBudgetVariable = "SANDPIT_BUILD_CACHE_BUDGET"
	DamagedBudgetVariable    = "SANDPIT_DAMAGED_BUDGET"
)

const defaultBudget = 10 << 30

// Budgets are the sizes that the two caches and the damaged files may reach. Files in use are kept even over budget.
type Budgets struct {
	Snapshots, BuildCache, Damaged int64
}

func ReadBudgets() (Budgets, error) {
	snapshots, snapshotsErr := readBudget(SnapshotBudgetVariable)
	buildCache, buildCacheErr := readBudget(BuildCacheBudgetVariable)
	damaged, damagedErr := readBudget(DamagedBudgetVariable)
	return Budgets{snapshots, buildCache, damaged}, errors.Join(snapshotsErr, buildCacheErr, damagedErr)
}

// budgetPattern requires a unit, since a bare 20 is never meant as bytes. It also keeps the size within an int64.
var budgetPattern = regexp.MustCompile(`^(?i:0|\d{1,6}(\.\d+)? ?[kmgt](i?b)?)$`)

func readBudget(variable string) (int64, error) {
	text := strings.TrimSpace(os.Getenv(variable))
	if text == "" {
		return defaultBudget, nil
	}
	if !budgetPattern.MatchString(text) {
		return 0, fmt.Errorf("%s=%s is not a size\nWrite it like 500MiB or 20GiB, or 0 to keep nothing", variable, text)
	}
	return units.RAMInBytes(text)
}
