// Package cgroup finds the CPU quotas that bind this process, under cgroup v1 or v2.
package cgroup
