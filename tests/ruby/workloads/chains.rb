# Switches between two call chains every few microseconds.
require_relative "common"

module Chains
  def self.a_outer = a_middle
  def self.a_middle = Native.call_back { a_inner }
  def self.a_inner = Native.leaf_a(3000)
  def self.b_outer = b_middle
  def self.b_middle = b_inner
  def self.b_inner = Native.leaf_b(3000)
end

repeat_for(Float(ARGV[0])) do
  1000.times do
    Chains.a_outer
    Chains.b_outer
  end
end
