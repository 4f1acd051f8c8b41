package e2b

import (
	"cmp"
	"errors"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/util/fault"
)

type metric struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      int       `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"`
	MemUsed       int64     `json:"memUsed"`
	MemTotal      int64     `json:"memTotal"`
	MemCache      int64     `json:"memCache"`
	DiskUsed      int64     `json:"diskUsed"`
	DiskTotal     int64     `json:"diskTotal"`
}

func (s *Server) getMetrics(c *call, vm *engine.Handle) error {
	query := c.r.URL.Query()
	start, badStart := strconv.ParseInt(cmp.Or(query.Get("start"), "0"), 10, 64)
	end, badEnd := strconv.ParseInt(cmp.Or(query.Get("end"), strconv.FormatInt(math.MaxInt64, 10)), 10, 64)
	if badStart != nil || badEnd != nil || start > end {
		return fault.Invalid.Errorf("start and end must be seconds since 1970, with start no later than end.")
	}
	samples, err := vm.Samples(c.ctx(), time.Second)
	// One that is paused, or too busy to answer, still has its earlier samples.
	if failure, refused := errors.AsType[*guest.Failure](err); refused {
		return failure
	}
	size, found := vm.Version.Size(), []metric{}
	for _, one := range samples {
		if at := one.At.Unix(); at >= start && at <= end {
			found = append(found, metric{
				Timestamp: time.Unix(at, 0).UTC(), TimestampUnix: at, CPUCount: size.CPUs,
				CPUUsedPct: math.Round(one.CPUPercent*100) / 100,
				MemUsed:    one.Memory, MemTotal: int64(size.MemoryMiB) << 20, MemCache: one.Cache, DiskUsed: one.Disk, DiskTotal: int64(size.DiskGiB) << 30,
			})
		}
	}
	return c.reply(http.StatusOK, found)
}
