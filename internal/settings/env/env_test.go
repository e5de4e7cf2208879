package env

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestReading(t *testing.T) {
	t.Setenv(string(Backend), " \"tcp\"\r\n")
	require.Equal(t, "tcp", Backend.Get())
	require.Equal(t, "b", Shm.In([]string{"LOCKSTEP_SHM=a", "LOCKSTEP_SHM='b'", "LOCKSTEP_SHMEM=c"}))
	require.Empty(t, Shm.In(nil))
	for value, off := range map[string]bool{"0": true, "OFF": true, "no": true, "1": false, "": false, "maybe": false} {
		t.Setenv(string(SingleCopy), value)
		require.Equal(t, off, SingleCopy.Off(), value)
	}
	for text, want := range map[string]time.Duration{"90s": 90 * time.Second, "1.5": 1500 * time.Millisecond} {
		got, err := ParseDuration(text)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	for _, text := range []string{"", "soon", "NaN", "Inf", "1e30"} {
		_, err := ParseDuration(text)
		require.ErrorContains(t, err, "90s", text)
	}
}

func TestWarnings(t *testing.T) {
	require.Empty(t, Warnings([]string{"HOME=/", "LOCKSTEP_TEST_X=1", "LOCKSTEP_SINGLE_COPY=off", "LOCKSTEP_EPITAPH=x"}))
	for entry, want := range map[string]string{
		"LOCKSTEP_BACKND=tcp":        "the nearest is LOCKSTEP_BACKEND",
		"lockstep_shm=0":             "the nearest is LOCKSTEP_SHM",
		"LOCKSTEP_SINGLE_COPY=maybe": "is ignored; use 1 or 0",
	} {
		warnings := Warnings([]string{entry})
		require.Len(t, warnings, 1)
		require.Contains(t, warnings[0], want)
	}
}

func TestParsePorts(t *testing.T) {
	for text, want := range map[string][2]int{"20000-20099": {20000, 20099}, "7": {7, 7}, "1 - 65535": {1, 65535}} {
		low, high, err := ParsePorts(text)
		require.NoError(t, err)
		require.Equal(t, want, [2]int{low, high})
	}
	for _, text := range []string{"0", "0-9", "9-8", "1-65536", "-5", "5-", "1-2-3", "1:2", "1,2", "+1", "http"} {
		_, _, err := ParsePorts(text)
		require.ErrorContains(t, err, "lo-hi", text)
	}
}

func FuzzPorts(f *testing.F) {
	for _, seed := range []string{"1-2", "65535", "2-1", "-"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if low, high, err := ParsePorts(text); err == nil {
			require.True(t, 1 <= low && low <= high && high <= 65535)
		}
	})
}

func FuzzEntry(f *testing.F) {
	for _, seed := range []string{"", "a=b", " 'x'\r", "\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		environ := []string{StoreToken.Entry(text)}
		require.Equal(t, Trim(text), StoreToken.In(environ))
		require.Empty(t, Warnings(environ))
		require.Contains(t, []string{"", "LOCKSTEP_STORE_TOKEN=(hidden)"}, Describe(environ))
		for _, warning := range Warnings([]string{prefix + text}) {
			require.True(t, strings.HasPrefix(warning, prefix), warning)
		}
	})
}
