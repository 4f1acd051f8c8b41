package control

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

const askOperator = "or ask the server's operator for more."

// Usage is what a key holds, in the terms of [auth.Quota]. It is counted from what exists, so no crash can make it wrong.
type Usage struct {
	MicroVMs, Saves, MemoryMiB, DiskMiB int
}

// Usage returns what the caller holds.
func (s *Service) Usage(call *Call) Usage { return s.usageOf(call.Caller.ID, true) }

// KeyUsage is one key with what it holds.
type KeyUsage struct {
	auth.Key
	Usage
	// Launches is how much of its quota for a minute has yet to refill. It is zero for a key with no such quota.
	Launches int
}

// KeyUsages returns every key by name or, to a limited caller, only its own. With an error, it returns those that could be read.
func (s *Service) KeyUsages(call *Call) (all []KeyUsage, err error) {
	if s.Keys == nil {
		return nil, nil
	}
	keys := []auth.Key{call.Caller.Key}
	if !call.Caller.Limited() {
		keys, err = s.Keys.List()
	}
	for _, key := range keys {
		all = append(all, KeyUsage{key, s.usageOf(key.ID, true), s.rates.spent(key.ID, key.Quota.LaunchesPerMinute)})
	}
	return all, err
}

func (s *Service) usageOf(ownerID string, withDisk bool) Usage {
	dirs := s.Catalog.SavesBy(ownerID)
	usage, diskBytes := Usage{Saves: len(dirs)}, int64(0)
	for _, vm := range s.Engine.Select(engine.Selector{OwnerID: ownerID}) {
		state := vm.Status().State
		if !state.IsLive() {
			continue
		}
		usage.MicroVMs++
		if state != engine.Suspended || !s.Engine.HasSnapshots() {
			usage.MemoryMiB += vm.Version.Size().MemoryMiB
		}
		if withDisk {
			dir, unsaved := vm.DiskUse()
			dirs, diskBytes = append(dirs, dir), diskBytes+unsaved
		}
	}
	if withDisk {
		stored, _ := fsutil.Size(dirs...) // what cannot be read cannot be launched either
		usage.DiskMiB = int((stored + diskBytes) >> 20)
	}
	return usage
}

// withinQuota calls add, unless that would take a tenant past a quota. A tenant's calls take turns, so racing ones cannot overshoot.
// What a MicroVM or a save will take of the disk is not known beforehand, so those are refused once the disk quota is reached.
func (s *Service) withinQuota(ownerID string, quota auth.Quota, wanted Usage, add func() error) error {
	if quota == (auth.Quota{}) {
		return add()
	}
	defer s.tenantTurns.take(ownerID)()
	takesDisk := quota.DiskMiB > 0 && wanted.MicroVMs+wanted.Saves > 0
	exceeds := func(limit, used, more int) bool { return limit > 0 && more > 0 && used+more > limit }
	switch used := s.usageOf(ownerID, takesDisk); {
	case exceeds(quota.MicroVMs, used.MicroVMs, wanted.MicroVMs):
		return fault.OverQuota.Errorf("The key's quota of MicroVMs is %d, and it has %d. Terminate some, %s", quota.MicroVMs, used.MicroVMs, askOperator)
	case exceeds(quota.Saves, used.Saves, wanted.Saves):
		return fault.OverQuota.Errorf("The key's quota of saves is %d, and it has %d. Remove some, %s", quota.Saves, used.Saves, askOperator)
	case exceeds(quota.MemoryMiB, used.MemoryMiB, wanted.MemoryMiB):
		return errMemoryQuota(quota, used.MemoryMiB, wanted.MemoryMiB)
	case takesDisk && used.DiskMiB >= quota.DiskMiB:
		return fault.OverQuota.Errorf("The key's quota of disk is %d MiB, and it has %d MiB. Terminate MicroVMs or remove saves, %s",
			quota.DiskMiB, used.DiskMiB, askOperator)
	}
	return s.rates.spend(ownerID, quota.LaunchesPerMinute, wanted.MicroVMs, add)
}

// guardResume holds a tenant's MicroVM to its owner's memory quota, whoever or whatever resumes it.
func (s *Service) guardResume(vm *engine.MicroVM, resume func() error) error {
	if !vm.Owner.Confined || s.Keys == nil || !s.Engine.HasSnapshots() {
		return resume()
	}
	if vm.Status().State == engine.Running { // so that it need not wait for a save of the tenant's
		return nil
	}
	quota, err := s.Keys.QuotaOf(vm.Owner.ID)
	if err != nil {
		return fault.Unavailable.Because(err, "The quota of the MicroVM's owner could not be read. The server's log says why.")
	}
	if quota.MemoryMiB == 0 {
		return resume()
	}
	defer s.tenantTurns.take(vm.Owner.ID)()
	// One that is not suspended has its memory already, and no other call can take that during this turn.
	if vm.Status().State == engine.Suspended {
		if used, needed := s.usageOf(vm.Owner.ID, false).MemoryMiB, vm.Version.Size().MemoryMiB; used+needed > quota.MemoryMiB {
			return errMemoryQuota(quota, used, needed)
		}
	}
	return resume()
}

func errMemoryQuota(quota auth.Quota, used, needed int) error {
	return fault.OverQuota.Errorf("The key's quota of memory is %d MiB. It has %d MiB, and this needs %d MiB. Suspend or terminate a MicroVM, %s",
		quota.MemoryMiB, used, needed, askOperator)
}

// launchRates has a bucket for each tenant, which holds a minute's launches. A restart fills them.
type launchRates struct {
	byOwner sync.Map
}

// spent is how many launches the bucket lacks.
func (r *launchRates) spent(ownerID string, perMinute int) int {
	stored, found := r.byOwner.Load(ownerID)
	if !found {
		return 0
	}
	bucket := stored.(*rate.Limiter)
	return min(perMinute, bucket.Burst()-int(bucket.Tokens()))
}

// spend calls launch if there is room for count more, and counts them if it succeeds. It needs the tenant's turn.
func (r *launchRates) spend(ownerID string, perMinute, count int, launch func() error) error {
	if perMinute == 0 || count == 0 {
		return launch()
	}
	if count > perMinute {
		return fault.OverQuota.Errorf("The key's quota of launches is %d a minute, and this is %d. Ask for fewer at a time.", perMinute, count)
	}
	limit := rate.Limit(perMinute) / 60
	stored, _ := r.byOwner.LoadOrStore(ownerID, rate.NewLimiter(limit, perMinute))
	bucket := stored.(*rate.Limiter)
	bucket.SetLimit(limit) // the quota may have been changed
	bucket.SetBurst(perMinute)
	if missing := float64(count) - bucket.Tokens(); missing > 0 {
		wait := time.Duration(missing/float64(limit)+1) * time.Second
		return fault.Throttled.Errorf("The key's quota of launches is %d a minute, and it has been used. Try again in %s.", perMinute, wait)
	}
	err := launch()
	if err == nil {
		bucket.ReserveN(time.Now(), count)
	}
	return err
}
