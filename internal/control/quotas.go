package control

import (
	"cmp"
	"math"
	"time"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const askOperator = "or ask the server's operator for more."

// Usage is what a key holds, in the terms of [auth.Quota]. It is counted from what exists, so no crash can make it wrong.
type Usage struct {
	MicroVMs, Saves, MemoryMiB, DiskMiB int
}

// Usage returns what the caller holds.
func (s *Service) Usage(call *Call) (Usage, error) { return s.usageOf(call.Caller.ID, true) }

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
		usage, usageErr := s.usageOf(key.ID, true)
		spent, spentErr := s.launchesSpent(key.ID, key.Quota.LaunchesPerMinute)
		if failure := cmp.Or(usageErr, spentErr); failure != nil {
			return all, failure
		}
		all = append(all, KeyUsage{key, usage, int(math.Ceil(spent))})
	}
	return all, err
}

func (s *Service) usageOf(ownerID string, withDisk bool) (Usage, error) {
	saves := s.Catalog.SavesBy(ownerID)
	usage, err := s.Backend.Usage(ownerID, saves, withDisk)
	usage.Saves = len(saves)
	return usage, err
}

// withinQuota calls add, unless that would take a tenant past a quota. A tenant's calls take turns, so racing ones cannot overshoot.
// What a MicroVM or a save will take of the disk is not known beforehand, so those are refused once the disk quota is reached.
func (s *Service) withinQuota(ownerID string, quota auth.Quota, wanted Usage, add func() error) error {
	if quota == (auth.Quota{}) {
		return add()
	}
	end, err := s.Backend.TakeTurn(TenantTurn + ownerID)
	if err != nil {
		return err
	}
	defer end()
	takesDisk := quota.DiskMiB > 0 && wanted.MicroVMs+wanted.Saves > 0
	exceeds := func(limit, used, more int) bool { return limit > 0 && more > 0 && used+more > limit }
	switch used, err := s.usageOf(ownerID, takesDisk); {
	case err != nil:
		return err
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
	return s.spendLaunches(ownerID, quota.LaunchesPerMinute, wanted.MicroVMs, add)
}

// guardResume holds a tenant's MicroVM to its owner's memory quota, whoever or whatever resumes it.
func (s *Service) guardResume(vm *engine.Handle, resume func() error) error {
	if !vm.Owner.Confined || s.Keys == nil || !s.Backend.HasSnapshots() {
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
	end, err := s.Backend.TakeTurn(TenantTurn + vm.Owner.ID)
	if err != nil {
		return err
	}
	defer end()
	if vm, err = s.Backend.Get(vm.ID); err != nil {
		return err
	}
	// One that is not suspended has its memory already, and no other call can take that during this turn.
	if vm != nil && vm.Status().State == engine.Suspended {
		used, err := s.usageOf(vm.Owner.ID, false)
		if err != nil {
			return err
		}
		if needed := vm.Version.Size().MemoryMiB; used.MemoryMiB+needed > quota.MemoryMiB {
			return errMemoryQuota(quota, used.MemoryMiB, needed)
		}
	}
	return resume()
}

func errMemoryQuota(quota auth.Quota, used, needed int) error {
	return fault.OverQuota.Errorf("The key's quota of memory is %d MiB. It has %d MiB, and this needs %d MiB. Suspend or terminate a MicroVM, %s",
		quota.MemoryMiB, used, needed, askOperator)
}

// launchCount is how many launches a tenant's bucket lacked at a time. The bucket holds a minute's launches, and refills evenly.
type launchCount struct {
	Spent float64   `json:"spent"`
	At    time.Time `json:"at"`
}

// launchesSpent is how many launches the bucket lacks now.
func (s *Service) launchesSpent(ownerID string, perMinute int) (float64, error) {
	var last launchCount
	if perMinute == 0 {
		return 0, nil
	}
	_, err := s.recall("launches "+ownerID, &last)
	return max(min(last.Spent, float64(perMinute))-max(time.Since(last.At).Minutes(), 0)*float64(perMinute), 0), err
}

// spendLaunches calls launch if there is room for count more, and counts them if it succeeds. It needs the tenant's turn.
func (s *Service) spendLaunches(ownerID string, perMinute, count int, launch func() error) error {
	if perMinute == 0 || count == 0 {
		return launch()
	}
	if count > perMinute {
		return fault.OverQuota.Errorf("The key's quota of launches is %d a minute, and this is %d. Ask for fewer at a time.", perMinute, count)
	}
	spent, err := s.launchesSpent(ownerID, perMinute)
	if err != nil {
		return err
	}
	next := launchCount{spent + float64(count), time.Now()}
	if missing := next.Spent - float64(perMinute); missing > 0 {
		wait := time.Duration(missing*60/float64(perMinute)+1) * time.Second
		return fault.Throttled.Errorf("The key's quota of launches is %d a minute, and it has been used. Try again in %s.", perMinute, wait)
	}
	if err = launch(); err == nil {
		s.remember("launches "+ownerID, next)
	}
	return err
}
