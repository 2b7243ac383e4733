package fims

import (
	"errors"
	"math"
	"sort"
	"time"
)

const (
	// How far a sender's clock may differ, in ticks, and the least change that is a step of the host's.
	allowanceTicks = int64(2 * time.Second / tick)
	stepTicksMin   = int64(time.Second / 2 / tick)

	countsPerRun = 1024
	// At this many, the older half is forgotten.
	runsMax = 16384
	untimed = math.MinInt64
)

var (
	errRepeated = errors.New("it repeats a command that has been accepted before")
	errTooOld   = errors.New("it is a command that was sealed before this program connected, or too long ago " +
		"to rule out a repeat; if it is new, the sender's clock is behind")
)

// A replayGuard accepts each sealed command once. It keeps a bit for each sender's name and count.
// What it cannot know about, from before its start or from a forgotten run, lies below a floor in
// time. Times are ticks of its own uptime, so the floor moves with a step of the host's clock.
type replayGuard struct {
	clocks func() (host, uptime int64)
	// The host's clock at the start, as that would be read now.
	origin int64
	floor  int64
	runs   map[runName]*run
}

type runName struct {
	sender uint64
	index  uint32
}

type run struct {
	accepted [countsPerRun / 64]uint64
	// The guard's floor when the run began. Nothing of it has been forgotten since.
	floor, latest int64
	isTimed       bool
}

func newReplayGuard() *replayGuard {
	started := time.Now()
	clocks := func() (int64, int64) {
		at := time.Now()
		return at.UnixNano() / int64(tick), int64(at.Sub(started) / tick)
	}
	return &replayGuard{clocks, started.UnixNano() / int64(tick), -allowanceTicks, map[runName]*run{}}
}

// admit must see only commands that have been opened, or a forgery could take a true one's place.
func (g *replayGuard) admit(sender uint64, count uint32, sealedAt int64) error {
	host, uptime := g.clocks()
	if step := host - uptime - g.origin; step >= stepTicksMin || step <= -stepTicksMin {
		g.origin += step
	}
	name := runName{sender, count / countsPerRun}
	r, isKnown := g.runs[name]
	if !isKnown {
		r = &run{floor: g.floor, latest: math.MinInt64}
	}
	at := uptime
	if sealedAt != untimed {
		if at = sealedAt - g.origin; at < r.floor {
			return errTooOld
		}
	}
	word, bit := &r.accepted[count%countsPerRun/64], uint64(1)<<(count%64)
	if *word&bit != 0 {
		return errRepeated
	}
	*word |= bit
	// A sender whose clock is far ahead must not raise the floor over everyone else.
	if at > uptime+allowanceTicks {
		at = uptime + allowanceTicks
	}
	if r.isTimed = r.isTimed || sealedAt != untimed; at > r.latest {
		r.latest = at
	}
	if !isKnown {
		if g.runs[name] = r; len(g.runs) == runsMax {
			g.forgetOlderHalf()
		}
	}
	return nil
}

func (g *replayGuard) forgetOlderHalf() {
	names := make([]runName, 0, len(g.runs))
	for name := range g.runs {
		names = append(names, name)
	}
	sort.Slice(names, func(i, j int) bool { return g.runs[names[i]].latest < g.runs[names[j]].latest })
	for _, name := range names[:len(names)/2] {
		if r := g.runs[name]; r.isTimed && r.latest >= g.floor {
			g.floor = r.latest + 1
		}
		delete(g.runs, name)
	}
}
