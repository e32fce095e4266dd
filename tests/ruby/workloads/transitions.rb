# Does nothing but enter and leave frames, in every way, so that many samples find one half built.
require_relative "common"

class Key
  include Comparable
  def hash = 1
  def <=>(_other) = 0
end

module Moves
  KEY = Key.new
  TABLE = { KEY => 1 }.merge((1..20).to_h { [_1, 0] })
  SOURCE = Fiber.new { Moves.produce }

  def self.tiny(number) = number + number
  def self.call = 40.times { |number| tiny(number) }
  def self.call_from_c = 20.times { Native.call_back { tiny(1) } }
  def self.look_up = 20.times { TABLE[KEY] }
  def self.compare = 20.times { KEY.between?(KEY, KEY) }
  def self.break_out = 10.times { Native.call_back { Native.call_back { break } } }
  def self.produce = loop { Fiber.yield }
  def self.consume = 10.times { SOURCE.resume }

  def self.raise_through_c
    Native.call_back { Native.call_back { raise IOError } }
  rescue IOError
    tiny(1)
  end
end

repeat_for(Float(ARGV[0])) do
  100.times do
    Moves.call
    Moves.call_from_c
    Moves.look_up
    Moves.compare
    Moves.break_out
    Moves.consume
    Moves.raise_through_c
  end
end
