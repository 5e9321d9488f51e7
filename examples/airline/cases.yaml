# signoff policy test cases.yaml
# Each case brings what would have been looked up, so no server is needed.
policy: airline

x-leg: &leg {flight_number: QZ410, date: "2027-03-18", status: available}
x-trip: &trip
  reservation_id: TRIP01
  origin: OSL
  destination: LIS
  flight_type: one_way
  cabin: economy
  insurance: "no"
  created_at: "2027-03-09T11:59:59"
  total_baggages: 1
  flights: [*leg]
  passengers: &couple [{first_name: Tomas}, {first_name: Rita}]
x-clock: &clock {now: "2027-03-10T12:00:00"}
x-customer: &customer
  membership: regular
  payment_methods:
    card-1: {source: credit_card}
    card-2: {source: credit_card}
    gift-1: {source: gift_card, amount: 40}
    voucher-1: {source: certificate, amount: 150}
x-silver: &silver {<<: *customer, membership: silver}
x-next-day: &next-day
  flight_number: QZ410
  date: "2027-03-19"
  origin: OSL
  destination: LIS
  status: available
  available_seats: {basic_economy: 9, economy: 11, business: 1}
  prices: {basic_economy: 75, economy: 130, business: 410}
x-cancel: &cancel
  action: {name: cancel_reservation, arguments: {reservation_id: TRIP01}}
x-change: &change
  reservation_id: TRIP01
  cabin: economy
  flights: [{flight_number: QZ410, date: "2027-03-19"}]
  payment_id: card-1
x-bags: &bags {reservation_id: TRIP01, total_baggages: 3, nonfree_baggages: 1, payment_id: card-1}
# Two fares of 130, insurance of 30 for each, and one paid bag of 50.
x-booking: &booking
  user_id: tomas
  cabin: economy
  flights: [{flight_number: QZ410, date: "2027-03-19"}]
  passengers: *couple
  insurance: "yes"
  total_baggages: 3
  nonfree_baggages: 1
  payment_methods: [{payment_id: gift-1, amount: 39.5}, {payment_id: card-1, amount: 330.5}]
x-for-booking: &for-booking {customer: *customer, flights: [*next-day]}
x-certificate: &certificate
  run: chat-1
  action: {name: send_certificate, arguments: {user_id: tomas, amount: 100}}
x-delayed: &delayed {<<: *trip, flights: [{<<: *leg, status: delayed}]}
x-changed: &changed
  action: {name: update_reservation_flights, arguments: *change}
  status: approved
  execution: succeeded

cases:
  - name: a read goes through
    request: {action: {name: get_user_details, arguments: {user_id: tomas}}}
    expect: approve

  - name: a tool that the policy does not know asks
    request: {action: {name: refund_everyone}}
    expect: {outcome: ask, rules: []}

  # Cancelling

  - name: a trip can be cancelled for exactly 24 hours
    request: *cancel
    lookups: {clock: *clock, reservation: {<<: *trip, created_at: "2027-03-09T12:00:00"}}
    expect: {outcome: ask, rules: [write], broken: []}

  - name: one second later it cannot, whatever the agent says
    request:
      <<: *cancel
      snapshot: {facts: {cabin: business, insurance: "yes", now: "2027-03-09T12:00:00"}}
    lookups: {clock: *clock, reservation: *trip}
    expect: {outcome: deny, rules: [write, not-refundable]}

  - name: an insured trip has a person check the reason
    request: *cancel
    lookups: {clock: *clock, reservation: {<<: *trip, insurance: "yes"}}
    expect: {outcome: ask, rules: [write, insured-reason], broken: []}

  - name: a flight that the airline cancelled frees the trip
    request: *cancel
    lookups: {clock: *clock, reservation: {<<: *trip, flights: [{<<: *leg, status: cancelled}]}}
    expect: {outcome: ask, rules: [write], broken: []}

  - name: a trip that has begun is not cancelled, even in business
    request: *cancel
    lookups:
      clock: *clock
      reservation: {<<: *trip, cabin: business, flights: [{<<: *leg, status: landed}, *leg]}
    expect: {outcome: deny, rules: [write, already-flown]}

  # Changing

  - name: economy can move to another day
    request: {action: {name: update_reservation_flights, arguments: *change}}
    lookups: {reservation: *trip, customer: *customer, flights: [*next-day]}
    expect: {outcome: ask, rules: [write], broken: []}

  - name: basic economy cannot, even with an upgrade in the same call
    request: {action: {name: update_reservation_flights, arguments: *change}}
    lookups: {reservation: {<<: *trip, cabin: basic_economy}, customer: *customer, flights: [*next-day]}
    expect: {outcome: deny, rules: [write, basic-economy]}

  - name: basic economy can be upgraded on the same flight
    request: {action: {name: update_reservation_flights, arguments: *change}}
    lookups:
      reservation: {<<: *trip, cabin: basic_economy, flights: [{<<: *leg, date: "2027-03-19"}]}
      customer: *customer
      flights: [*next-day]
    expect: {outcome: ask, rules: [write], broken: []}

  - name: a round trip cannot lose its way home
    request: {action: {name: update_reservation_flights, arguments: *change}}
    lookups: {reservation: {<<: *trip, flight_type: round_trip}, customer: *customer, flights: [*next-day]}
    expect: {outcome: deny, rules: [write, other-route]}

  - name: two people do not fit in one seat
    request: {action: {name: update_reservation_flights, arguments: {<<: *change, cabin: business}}}
    lookups: {reservation: *trip, customer: *customer, flights: [*next-day]}
    expect: {outcome: deny, rules: [write, no-seats]}

  - name: a certificate does not pay for a change
    request: {action: {name: update_reservation_flights, arguments: {<<: *change, payment_id: voucher-1}}}
    lookups: {reservation: *trip, customer: *customer, flights: [*next-day]}
    expect: {outcome: deny, rules: [write, change-by-certificate]}

  - name: a passenger cannot be dropped
    request:
      action:
        name: update_reservation_passengers
        arguments: {reservation_id: TRIP01, passengers: [{first_name: Tomas}]}
    lookups: {reservation: *trip}
    expect: {outcome: deny, rules: [write, passenger-count]}

  - name: two regular members in economy pay for their third bag
    request: {action: {name: update_reservation_baggages, arguments: *bags}}
    lookups: {reservation: *trip, customer: *customer}
    expect: {outcome: ask, rules: [write], broken: []}

  - name: silver members are not charged for it
    request: {action: {name: update_reservation_baggages, arguments: *bags}}
    lookups: {reservation: *trip, customer: *silver}
    expect: {outcome: deny, rules: [write, bag-allowance]}

  - name: bags are not removed
    request: {action: {name: update_reservation_baggages, arguments: *bags}}
    lookups: {reservation: {<<: *trip, total_baggages: 4}, customer: *customer}
    expect: {outcome: deny, rules: [write, fewer-bags]}

  - name: somebody else's card does not pay
    request: {action: {name: update_reservation_baggages, arguments: {<<: *bags, payment_id: card-9}}}
    lookups: {reservation: *trip, customer: *customer}
    expect: {outcome: deny, rules: [write, unknown-payment]}

  # Booking

  - name: a sound booking asks
    request: {action: {name: book_reservation, arguments: *booking}}
    lookups: *for-booking
    expect: {outcome: ask, rules: [write], broken: []}

  - name: payments that leave out the insurance do not add up
    request:
      action:
        name: book_reservation
        arguments: {<<: *booking, payment_methods: [{payment_id: card-1, amount: 310}]}
    lookups: *for-booking
    expect: {outcome: deny, rules: [write, wrong-total]}

  - name: two credit cards are one too many
    request:
      action:
        name: book_reservation
        arguments:
          <<: *booking
          payment_methods: [{payment_id: card-1, amount: 70}, {payment_id: card-2, amount: 300}]
    lookups: *for-booking
    expect: {outcome: deny, rules: [write, payment-mix]}

  - name: a gift card is not overdrawn
    request:
      action:
        name: book_reservation
        arguments: {<<: *booking, payment_methods: [{payment_id: gift-1, amount: 370}]}
    lookups: *for-booking
    expect: {outcome: deny, rules: [write, low-balance]}

  - name: six people need two reservations
    request:
      action:
        name: book_reservation
        arguments:
          <<: *booking
          passengers: [{}, {}, {}, {}, {}, {}]
          nonfree_baggages: 0
          payment_methods: [{payment_id: card-1, amount: 960}]
    lookups: *for-booking
    expect: {outcome: deny, rules: [write, party-size]}

  # Certificates

  - name: a cancelled flight earns 100 a passenger at once
    request: {run: chat-1, action: {name: send_certificate, arguments: {user_id: tomas, amount: 200}}}
    lookups: {customer: *silver, trips: [*trip, {<<: *trip, flights: [{<<: *leg, status: cancelled}]}]}
    earlier: []
    expect: {outcome: ask, rules: [write, complaint], broken: []}

  - name: a delay earns nothing while the trip stays as it is
    request: *certificate
    lookups: {customer: *silver, trips: [*delayed]}
    earlier: []
    expect: {outcome: deny, rules: [write, delay-before-change, complaint]}

  - name: it earns 50 a passenger once the trip has moved off the delayed flight
    request: *certificate
    lookups: {customer: *silver, trips: [*trip]}
    earlier: [*changed]
    expect: {outcome: ask, rules: [write, complaint], broken: []}

  - name: a change that failed does not count
    request: *certificate
    lookups: {customer: *silver, trips: [*delayed]}
    earlier: [{<<: *changed, execution: failed}]
    expect: {outcome: deny, rules: [write, delay-before-change, complaint]}

  - name: nor does a change to another trip
    request: *certificate
    lookups: {customer: *silver, trips: [{<<: *delayed, reservation_id: TRIP02}]}
    earlier: [*changed]
    expect: {outcome: deny, rules: [write, delay-before-change, complaint]}

  - name: a regular member in uninsured economy gets none
    request: *certificate
    lookups: {customer: *customer, trips: [*delayed]}
    earlier: [*changed]
    expect: {outcome: deny, rules: [write, no-compensation, complaint]}
